// A two-layer classifier: softmax(relu(x w1 + b1) w2), for a batch of 32.
#each = affine_map<(i, j) -> (i, j)>
#column = affine_map<(i, j) -> (j)>

func.func @main(%x: tensor<32x256xf32>, %w1: tensor<256x128xf32>, %b1: tensor<128xf32>,
                %w2: tensor<128x4xf32>) -> tensor<32x4xf32> {
  %zero = arith.constant 0.0 : f32

  %wide = tensor.empty() : tensor<32x128xf32>
  %wide_zeros = linalg.fill ins(%zero : f32) outs(%wide : tensor<32x128xf32>) -> tensor<32x128xf32>
  %product = linalg.matmul ins(%x, %w1 : tensor<32x256xf32>, tensor<256x128xf32>)
                           outs(%wide_zeros : tensor<32x128xf32>) -> tensor<32x128xf32>
  %hidden = linalg.generic {indexing_maps = [#each, #column, #each],
                            iterator_types = ["parallel", "parallel"]}
      ins(%product, %b1 : tensor<32x128xf32>, tensor<128xf32>) outs(%wide : tensor<32x128xf32>) {
  ^bb0(%sum: f32, %bias: f32, %unused: f32):
    %biased = arith.addf %sum, %bias : f32
    %rectified = arith.maximumf %biased, %zero : f32
    linalg.yield %rectified : f32
  } -> tensor<32x128xf32>

  %narrow = tensor.empty() : tensor<32x4xf32>
  %narrow_zeros = linalg.fill ins(%zero : f32) outs(%narrow : tensor<32x4xf32>) -> tensor<32x4xf32>
  %logits = linalg.matmul ins(%hidden, %w2 : tensor<32x128xf32>, tensor<128x4xf32>)
                          outs(%narrow_zeros : tensor<32x4xf32>) -> tensor<32x4xf32>
  %probabilities = linalg.softmax dimension(1) ins(%logits : tensor<32x4xf32>)
                                  outs(%narrow : tensor<32x4xf32>) -> tensor<32x4xf32>
  return %probabilities : tensor<32x4xf32>
}
