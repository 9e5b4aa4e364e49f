//! The rules themselves are compared with Burn's optimizers in backend-parity.

use bf16_kernels::Dtype;
use bf16_kernels::optimizer::{Parameter, Rule, Step};
use bf16_reference::Array;

use crate::support::*;

fn descend(parameter: Parameter, slope: f64, time: u64) -> Parameter {
    let gradient = upload(&Array::full(parameter.weights.shape(), slope), Dtype::F32);
    let step = Step { rule: Rule::Descent, rate: 1.0, time, penalty: 0.0, clip: None };
    step.launch(&client(), parameter, &gradient).unwrap()
}

#[test]
fn the_master_keeps_small_updates_and_yields_to_an_edited_weight() {
    let weights = upload_as(&Array::new(&[1, 2], [1.0, 3.0]), Dtype::Bf16, Layout::Pitched);
    let master = upload(&Array::full(&[1, 2], 1.0 + 2f64.powi(-12)), Dtype::F32);
    let after =
        descend(Parameter { weights, master: Some(master), moments: vec![] }, 2f64.powi(-14), 1);
    assert_eq!(download(&after.weights).values, [1.0, 3.0]);
    assert_eq!(
        download(&after.master.unwrap()).values,
        [1.0 + 3.0 * 2f64.powi(-14), 3.0 - 2f64.powi(-14)]
    );
}

#[test]
fn a_tensor_that_something_else_holds_is_not_overwritten() {
    let weights = upload(&Array::full(&[8], 1.0), Dtype::F32);
    let after =
        descend(Parameter { weights: weights.clone(), master: None, moments: vec![] }, 0.25, 1);
    assert_eq!([download(&weights).values[7], download(&after.weights).values[7]], [1.0, 0.75]);
}

#[test]
fn stochastic_rounding_has_no_bias() {
    for dtype in HALVES {
        let (ulp, weights) = (format(dtype).ulp(1.5), upload(&Array::full(&[20_000], 1.5), dtype));
        let start = Parameter { weights, master: None, moments: vec![] };
        let after = (1..=10).fold(start, |parameter, time| descend(parameter, ulp / 20.0, time));
        let moved: Vec<_> =
            download(&after.weights).values.iter().map(|weight| (1.5 - weight) / ulp).collect();
        let share =
            |steps: f64| moved.iter().filter(|&&moved| moved == steps).count() as f64 / 20_000.0;
        // Ten independent chances of one in twenty.
        assert!((moved.iter().sum::<f64>() / 20_000.0 - 0.5).abs() < 0.02);
        assert!((share(0.0) - 0.599).abs() < 0.02 && (share(1.0) - 0.315).abs() < 0.02);
    }
}
