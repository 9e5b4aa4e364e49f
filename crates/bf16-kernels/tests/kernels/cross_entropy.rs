use bf16_kernels::index::Fault;
use bf16_kernels::{CrossEntropy, Dtype};
use bf16_reference::{Array, rows};
use proptest::prelude::*;

use crate::support::*;

const PAD: i64 = -100;

fn plain(targets: &[i64]) -> CrossEntropy {
    CrossEntropy {
        targets: upload_indices(targets, &[targets.len()]),
        weights: None,
        padding: vec![PAD],
        smoothing: 0.0,
    }
}

proptest! {
    #![proptest_config(cases(12))]

    #[test]
    fn loss_and_gradient_with_every_option(
        (height, classes) in (2..40usize, prop_oneof![2..50usize, Just(1024usize), Just(20_001usize)]),
        (weighted, smoothed, in_place) in any::<(bool, bool, bool)>(),
        (dtype, layout) in (float(), layout()),
    ) {
        let logits = Array::normal(&[height, classes], 1, format(dtype)).map(|x| x * 2.0);
        let targets: Vec<_> = (0..height).map(|row| (row % 5 != 1).then_some(row * 7919 % classes)).collect();
        let weights = Array::normal(&[classes], 2, format(dtype)).map(|x| if weighted { x.abs() } else { 1.0 });
        let smoothing = if smoothed { 0.125 } else { 0.0 };
        let (mean, gradient) = rows::cross_entropy(&logits, &targets, &weights, smoothing.into());

        let list: Vec<_> = targets.iter().map(|target| target.map_or(PAD, |class| class as i64)).collect();
        let function = CrossEntropy { weights: weighted.then(|| upload(&weights, dtype)), smoothing, ..plain(&list) };
        let view = upload_as(&logits, dtype, layout);
        let loss = function.forward(&client(), &view, Dtype::F32, &Fault::new(&client())).unwrap();
        assert_summed(&loss.mean, &Array::full(&[1], mean), "the loss");

        let held = (!in_place).then(|| view.clone());
        let upstream = upload(&Array::full(&[1], 512.0), dtype);
        assert_rounded(&function.backward(&client(), view, &loss.kept, &upstream).unwrap(), &gradient.map(|x| x * 512.0), "the gradient");
        assert!(held.is_none_or(|view| download(&view) == logits));
    }
}

#[test]
fn the_gradient_takes_the_memory_of_logits_that_nothing_else_holds() {
    let (function, logits) = (plain(&[0, 1]), Array::full(&[2, 8], 0.0));
    let view = upload_as(&logits, Dtype::F16, Layout::Pitched);
    let (strides, loss) = (
        view.strides().to_vec(),
        function.forward(&client(), &view, Dtype::F16, &Fault::new(&client())).unwrap(),
    );
    assert_ne!(
        function.backward(&client(), view.clone(), &loss.kept, &loss.mean).unwrap().strides(),
        strides
    );
    assert_eq!(
        function.backward(&client(), view, &loss.kept, &loss.mean).unwrap().strides(),
        strides
    );
}

#[test]
fn a_class_out_of_range_gives_nan_and_raises_the_fault() {
    let (function, fault) = (plain(&[1, 4, PAD]), Fault::new(&client()));
    let logits = upload(&Array::full(&[3, 4], 0.0), Dtype::Bf16);
    let loss = function.forward(&client(), &logits, Dtype::Bf16, &fault).unwrap();
    assert!(download(&loss.mean).values[0].is_nan());
    assert_eq!(fault.read(&client()).unwrap(), Some(4));
    let upstream = upload(&Array::full(&[1], 1.0), Dtype::Bf16);
    let expected =
        Array::new(&[3, 4], [[0.25, -0.75, 0.25, 0.25], [f64::NAN; 4], [0.0; 4]].concat());
    assert_rounded(
        &function.backward(&client(), logits, &loss.kept, &upstream).unwrap(),
        &expected,
        "the gradient",
    );
}

#[test]
fn one_pass_leaves_the_gradients_in_place_of_the_logits() {
    for classes in [40, 20_001, 50_257] {
        let (dtype, targets) = (Dtype::Bf16, [Some(0), None, Some(classes - 1)]);
        let logits = Array::normal(&[3, classes], 1, format(dtype));
        let weights = Array::full(&[classes], 1.0);
        let (_, of_mean) = rows::cross_entropy(&logits, &targets, &weights, 0.0);

        let function = plain(&[0, PAD, classes as i64 - 1]);
        let view = upload_as(&logits, dtype, Layout::Pitched);
        let factors = upload(&Array::full(&[3], 256.0), Dtype::F32);
        let [_, gradients] =
            function.with_gradients(&client(), view, &factors, &Fault::new(&client())).unwrap();
        // The mean is over two rows.
        assert_rounded(&gradients, &of_mean.map(|x| x * 512.0), "the gradients");
    }
}
