//! What a failed launch marks when its kernel writes with atomics, which CubeCL lowers to assembly.

use cubecl::prelude::*;

use crate::card::Card;

#[cube(launch)]
fn accumulate<N: Size>(
    input: &[u32],
    count: &[Atomic<u32>],
    largest: &mut Tensor<Atomic<u32>>,
    sums: &mut [Atomic<Vector<f32, N>>],
) {
    count[0].fetch_add(1);
    if largest[0].load() < input[0] {
        largest[0].fetch_max(input[0]);
    }
    sums[0].fetch_add(Vector::cast_from(input[0]));
}

#[test]
fn a_failure_marks_the_atomics_and_spares_the_input() {
    let card = Card::new(90, 132);
    let memory = || card.client.empty(16);
    // SAFETY: the card runs nothing.
    let [input, count, sums] = [(); 3].map(|()| unsafe { BufferArg::from_raw_parts(memory(), 1) });
    // SAFETY: as above.
    let largest = unsafe { TensorArg::from_raw_parts(memory(), [1].into(), [1].into()) };
    let (cubes, units) = (CubeCount::new_single(), CubeDim::new_single());
    accumulate::launch(&card.client, cubes, units, 4, input, count, largest, sums);
    let (_, kernel) = card.take_sources().next().unwrap();
    assert_eq!(kernel.unwrap().written, [false, true, true, true]);
}
