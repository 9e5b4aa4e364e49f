use burn::tensor::IndexingUpdateOp::Add;
use burn::tensor::module::embedding;

use crate::support::*;

#[test]
fn an_embedding_gradient_of_4096_is_4096() {
    let table = full([3, 8], 0.5, DType::BF16);
    let rows = on_ours(&["embedding"], || {
        embedding(table.clone(), indices(&Array::full(&[1, 4096], 1.0), &device()))
    });
    let gradient = gradient_of(&table, &backward_with(rows, full([1, 4096, 8], 1.0, DType::BF16)));
    assert_eq!(gradient, Array::from_fn(&[3, 8], |at| 4096.0 * f64::from(at[0] == 1)));
}

/// `function` of a table and of values, on our kernels in each half type and on the CPU in f32.
fn check(
    op: &str,
    values: [usize; 2],
    function: impl Fn(Tensor<2>, Tensor<2>, &Device) -> Tensor<2>,
) {
    for dtype in HALVES {
        let arrays = [normal(&[5, 4], 1, dtype), normal(&values, 2, dtype)];
        let run = |device: &Device, stored: DType| {
            let [table, values] =
                arrays.each_ref().map(|array| upload::<2>(array, stored, device).require_grad());
            let y = function(table.clone(), values.clone(), device);
            let upstream = upload(&normal(&y.dims(), 3, dtype), stored, device);
            let gradients = if stored == dtype {
                backward_with(y.clone(), upstream)
            } else {
                (y.clone() * upstream).sum().backward()
            };
            [Some(y), table.grad(&gradients), values.grad(&gradients)]
                .into_iter()
                .flatten()
                .map(download)
                .collect::<Vec<_>>()
        };
        let (actual, expected) =
            (on_ours(&[op], || run(&device(), dtype)), run(&Device::flex().autodiff(), DType::F32));
        assert_eq!(actual.len(), expected.len());
        actual
            .iter()
            .zip(&expected)
            .for_each(|(actual, expected)| assert_summed(actual, expected, dtype, op));
    }
}

#[test]
fn every_lookup_and_its_gradient_adds_repeated_indices_in_f32() {
    let (list, grid, pairs) = (
        Array::integers(&[900], 1, 0..4),
        Array::integers(&[900, 4], 1, 0..5),
        Array::integers(&[30, 30, 2], 1, 0..4),
    );
    check("select", [1, 1], |table, _, device| table.select(1, indices(&list, device)));
    check("select_assign", [900, 4], |table, values, device| {
        table.select_assign(0, indices(&list, device), values, Add)
    });
    check("gather", [1, 1], |table, _, device| table.gather(0, indices(&grid, device)));
    check("scatter", [900, 4], |table, values, device| {
        table.scatter(0, indices(&grid, device), values, Add)
    });
    check("gather_nd", [1, 1], |table, _, device| table.gather_nd::<3, 2>(indices(&pairs, device)));
    check("scatter_nd", [30, 30], |table, values, device| {
        table.scatter_nd::<3, 2>(indices(&pairs, device), values, Add)
    });
}
