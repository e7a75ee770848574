func.func @moves(%m: memref<?x?xf32>, %q: memref<?x?xi128>, %i: index, %pad: f32, %box: vector<[4]x[4]xi1>, %row: vector<[4]xi1>) -> index {
  %0 = arm_sme.get_tile {tile_id = 1 : i32} : vector<[16]x[16]xi8>
  %1 = arm_sme.zero : vector<[4]x[4]xf32>
  %2 = arm_sme.copy_tile %1 : vector<[4]x[4]xf32>
  %3 = arm_sme.tile_load %q[%i, %i] : memref<?x?xi128>, vector<[1]x[1]xi128>
  %4 = arm_sme.tile_load %m[%i, %i], %pad, %box layout<vertical> : memref<?x?xf32>, vector<[4]x[4]xf32>
  arm_sme.tile_store %3, %q[%i, %i] layout<vertical> : memref<?x?xi128>, vector<[1]x[1]xi128>
  arm_sme.tile_store %4, %m[%i, %i], %box : memref<?x?xf32>, vector<[4]x[4]xf32>
  %5 = arm_sme.load_tile_slice %m[%i, %i], %row, %2, %i layout<vertical> : memref<?x?xf32>, vector<[4]xi1>, vector<[4]x[4]xf32>
  arm_sme.store_tile_slice %5, %i, %row, %m[%i, %i] : memref<?x?xf32>, vector<[4]xi1>, vector<[4]x[4]xf32>
  %6 = arm_sme.extract_tile_slice %5[%i] layout<vertical> : vector<[4]xf32> from vector<[4]x[4]xf32>
  %7 = arm_sme.insert_tile_slice %6, %5[%i] : vector<[4]xf32> into vector<[4]x[4]xf32>
  %8 = arm_sme.streaming_vl <half>
  return %8 : index
}
func.func @products(%d: vector<[2]xf64>, %p: vector<[2]xi1>, %h: vector<[8]xbf16>, %s: vector<[8]xi16>, %b: vector<[16]xi8>, %r: vector<[16]xi1>) {
  %0 = arm_sme.outerproduct %d, %d : vector<[2]xf64>, vector<[2]xf64>
  %1 = arm_sme.outerproduct %d, %d masks(%p, %p) acc(%0) kind<sub> : vector<[2]xf64>, vector<[2]xf64>
  %2 = arm_sme.fmops_2way %h, %h : vector<[8]xbf16>, vector<[8]xbf16> into vector<[4]x[4]xf32>
  %3 = arm_sme.umopa_2way %s, %s : vector<[8]xi16>, vector<[8]xi16> into vector<[4]x[4]xi32>
  %4 = arm_sme.sumopa_4way %b, %b acc(%3) masks(%r, %r) : vector<[16]xi8>, vector<[16]xi8> into vector<[4]x[4]xi32>
  %5 = arm_sme.usmops_4way %s, %s : vector<[8]xi16>, vector<[8]xi16> into vector<[2]x[2]xi64>
  return
}
