// A low-pass filter that takes its signal in blocks of 16 samples. Its state is the last 4 samples,
// which the next block needs, and the loudest output so far.
ml_program.global private @taps(dense<[0.0625, 0.25, 0.375, 0.25, 0.0625]> : tensor<5xf32>) : tensor<5xf32>
ml_program.global private mutable @history(dense<0.0> : tensor<4xf32>) : tensor<4xf32>
ml_program.global private mutable @loudest(dense<0.0> : tensor<f32>) : tensor<f32>

func.func @step(%block: tensor<16xf32>) -> tensor<16xf32> {
  %history = ml_program.global_load @history : tensor<4xf32>
  %signal = tensor.concat dim(0) %history, %block : (tensor<4xf32>, tensor<16xf32>) -> tensor<20xf32>
  %tail = tensor.extract_slice %block[12] [4] [1] : tensor<16xf32> to tensor<4xf32>
  ml_program.global_store @history = %tail : tensor<4xf32>

  %taps = ml_program.global_load_const @taps : tensor<5xf32>
  %zeros = arith.constant dense<0.0> : tensor<16xf32>
  %filtered = linalg.conv_1d ins(%signal, %taps : tensor<20xf32>, tensor<5xf32>)
      outs(%zeros : tensor<16xf32>) -> tensor<16xf32>

  %sizes = math.absf %filtered : tensor<16xf32>
  %so_far = ml_program.global_load @loudest : tensor<f32>
  %loudest = linalg.reduce { arith.maximumf } ins(%sizes : tensor<16xf32>)
      outs(%so_far : tensor<f32>) dimensions = [0]
  ml_program.global_store @loudest = %loudest : tensor<f32>
  return %filtered : tensor<16xf32>
}

func.func @peak() -> tensor<f32> {
  %loudest = ml_program.global_load @loudest : tensor<f32>
  return %loudest : tensor<f32>
}
