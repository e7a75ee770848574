// Writes one column of a cache. See what that costs with `insitu explain`, then add `--donate 1`.
!cache = tensor<8x65536xf32>
func.func @main(%row: tensor<8x1xf32>, %cache: !cache, %pos: index) -> !cache {
  %next = tensor.insert_slice %row into %cache[0, %pos] [8, 1] [1, 1]
      : tensor<8x1xf32> into !cache
  return %next : !cache
}
