//! The gradients of slices, against Burn's CPU backend.

use burn::tensor::module::attention;

use crate::support::*;

/// Small integers, so that every sum is exact in both backends.
#[track_caller]
fn check(what: &str, loss: impl Fn(Tensor<3>) -> Tensor<1>) {
    let values = Array::integers(&[3, 20, 24], 1, -1..2);
    let gradient = |x: Tensor<3>| gradient_of(&x, &loss(x.clone().neg()).backward());
    let expected = gradient(upload(&values, DType::F32, &Device::flex().autodiff()).require_grad());
    // Only the engine sees a slice's gradient, and only through fusion.
    let ours: &[_] = if cfg!(feature = "fusion") { &["slice_backward"] } else { &[] };
    let actual = on_ours(ours, || gradient(leaf(&values, half())));
    assert_eq!(actual.values, expected.values, "{what}");
}

fn squares<const D: usize>(x: Tensor<D>) -> Tensor<1> {
    (x.clone() * x).sum()
}

fn total(terms: impl Iterator<Item = Tensor<1>>) -> Tensor<1> {
    terms.reduce(Tensor::add).unwrap()
}

#[test]
fn slices_that_tile_overlap_or_leave_gaps() {
    check("chunks", |x| total(x.chunk(3, 2).into_iter().zip(1..).map(|(x, n)| squares(x) * n)));
    check("an odd corner", |x| squares(x.slice([1..3, 5..6, 3..10])));
    check("an unused chunk", |x| squares(x.chunk(2, 1).remove(1)));
    check("shifted", |x| (x.clone().narrow(1, 0, 19) * x.narrow(1, 1, 19)).sum());
    check("every prefix", |x| total((1..=20).map(|end| squares(x.clone().narrow(1, 0, end)))));
    check("the whole as well", |x| squares(x.clone().narrow(0, 1, 1)) + squares(x));
    check("a slice of a slice", |x| squares(x.narrow(2, 8, 16).narrow(1, 2, 3)));
    check("reshaped, and used both ways", |x| {
        let part = x.narrow(2, 8, 8);
        squares(part.clone().reshape([6, 80]).narrow(1, 0, 7)) + part.sum()
    });
}

#[test]
fn slices_of_a_parameter_serve_separate_backward_passes() {
    let x = full([4, 8], 1.0, half());
    for (index, part) in x.clone().chunk(2, 0).into_iter().enumerate() {
        let gradient = gradient_of(&x, &part.sum().backward());
        assert_eq!(gradient.values.iter().position(|&slope| slope == 1.0), Some(index * 16));
    }
}

#[test]
fn attention_writes_one_projections_gradient_in_place() {
    isolated(|| {
        let x = leaf::<3>(&normal(&[2, 24, 768], 1, half()), half());
        // Its values, and the elementwise launches of its backward pass.
        let gradient = |whole: &dyn Fn() -> Tensor<3>| {
            let heads = [0, 256, 512]
                .map(|start| whole().narrow(2, start, 256).reshape([2, 24, 8, 32]).swap_dims(1, 2));
            let [q, k, v] = heads;
            let loss = squares(attention(q, k, v, None, None, Default::default()));
            let (gradients, profile) = bf16_burn::profile(&device(), || loss.backward()).unwrap();
            let maps = profile.kernels.iter().filter(|kernel| kernel.name.contains("Map"));
            (gradient_of(&x, &gradients).values, maps.map(|kernel| kernel.launches).sum::<usize>())
        };
        let projection = x.clone().neg();
        let (shared, launches) = gradient(&|| projection.clone());
        // One for the gradient of the squares, and one for that of the negation.
        assert!(launches <= 2 || !cfg!(feature = "fusion"), "{launches}");
        assert_eq!(shared, gradient(&|| x.clone().neg()).0);
    });
}
