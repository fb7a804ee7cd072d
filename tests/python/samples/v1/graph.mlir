#map = affine_map<(d0, d1) -> (d0, d1)>
#map1 = affine_map<(d0, d1) -> (d1)>
module attributes {tir.version = 1 : i64, tirbridge.interface = "[\22list\22, [\22dict\22, [\22inputs\22, [\22dict\22, [\22x\22, [\22slot\22, 0]]]], [\22negate\22, true]], [\22dict\22, [\22y\22, [\22tuple\22, [\22slot\22, 0]]]]]"} {
  func.func @main(%arg0: tensor<?x3xf32> {tir.name = "inputs_x"}) -> tensor<?x3xf32> {
    %cst = arith.constant dense_resource<p_scale> : tensor<3xf32>
    %c0 = arith.constant 0 : index
    %dim = tensor.dim %arg0, %c0 : tensor<?x3xf32>
    %c100 = arith.constant 100 : index
    %0 = arith.cmpi sle, %dim, %c100 : index
    cf.assert %0, "size 0 of `inputs['x']` must be at most 100"
    %1 = tensor.empty(%dim) : tensor<?x3xf32>
    %2 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel"]} ins(%arg0 : tensor<?x3xf32>) outs(%1 : tensor<?x3xf32>) attrs =  {tir.name = "neg"} {
    ^bb0(%in: f32, %out: f32):
      %5 = arith.negf %in : f32
      linalg.yield %5 : f32
    } -> tensor<?x3xf32>
    %3 = tensor.empty(%dim) : tensor<?x3xf32>
    %4 = linalg.generic {indexing_maps = [#map, #map1, #map], iterator_types = ["parallel", "parallel"]} ins(%2, %cst : tensor<?x3xf32>, tensor<3xf32>) outs(%3 : tensor<?x3xf32>) attrs =  {tir.name = "mul"} {
    ^bb0(%in: f32, %in_0: f32, %out: f32):
      %5 = arith.mulf %in, %in_0 : f32
      linalg.yield %5 : f32
    } -> tensor<?x3xf32>
    return %4 : tensor<?x3xf32>
  }
}

{-#
  dialect_resources: {
    builtin: {
      p_scale: "0x040000000000003F0000C03F00008040"
    }
  }
#-}
