// A dense layer and a softmax in the TensorFlow dialect, for any batch size.
//
//   insitu run examples/tensorflow_classifier.mlir --input '[[1, 2, 3], [3, 0, -1]]'
//   insitu-opt examples/tensorflow_classifier.mlir --tf-to-hlo-pipeline

module attributes {tf.versions = {bad_consumers = [], min_consumer = 0 : i32, producer = 1882 : i32}} {
  func.func @main(%x: tensor<?x3xf32>) -> tensor<?x2xf32> {
    %weights = "tf.Const"() {value = dense<[[0.5, -0.5], [0.25, 0.0], [-1.0, 1.0]]> : tensor<3x2xf32>}
        : () -> tensor<3x2xf32>
    %bias = "tf.Const"() {value = dense<[2.0, -2.5]> : tensor<2xf32>} : () -> tensor<2xf32>
    %product = "tf.MatMul"(%x, %weights) {device = "", transpose_a = false, transpose_b = false}
        : (tensor<?x3xf32>, tensor<3x2xf32>) -> tensor<?x2xf32>
    %logits = "tf.BiasAdd"(%product, %bias) {data_format = "NHWC", device = ""}
        : (tensor<?x2xf32>, tensor<2xf32>) -> tensor<?x2xf32>
    %chances = "tf.Softmax"(%logits) {device = ""} : (tensor<?x2xf32>) -> tensor<?x2xf32>
    return %chances : tensor<?x2xf32>
  }
}
