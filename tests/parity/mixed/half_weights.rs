//! Weights that a user keeps in a half type, beside f32 tensors.

use bf16_cli::gpt::LanguageModel;
use burn::module::{ModuleMapper, Param};
use burn::nn::conv::Conv1dConfig;
use burn::nn::{BatchNormConfig, GroupNormConfig, LayerNormConfig, PReluConfig, SwiGluConfig};
use burn::optim::{AdamWConfig, GradientsParams};
use burn::tensor::module::attention;
use burn::tensor::{IndexingUpdateOp, s};

use super::contract::wide;
use crate::support::*;
use crate::training::SMALLEST;

struct Cast(DType);

impl ModuleMapper for Cast {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        let is_trained = param.val().is_require_grad();
        param.map(|x| x.cast(self.0).detach().set_require_grad(is_trained))
    }
}

/// The half types that this build can cast to.
fn halves() -> Vec<DType> {
    if cfg!(feature = "fusion") { HALVES.into() } else { model_dtypes().collect() }
}

/// `module` in `half`, and the same values in f32.
fn both<M: Module>(module: M, half: DType) -> [M; 2] {
    let narrow = module.map(&mut Cast(half));
    [narrow.clone(), narrow.map(&mut Cast(DType::F32))]
}

#[test]
fn every_op_takes_a_half_operand_as_its_f32_value() {
    type Op = fn(Tensor<2>, Tensor<2>) -> Tensor<2>;
    fn rows(x: &Tensor<2>) -> Tensor<1, Int> {
        Tensor::from_ints([2, 0, 2], &x.device())
    }
    let ops: [Op; 15] = [
        |a, b| a + b,
        |a, b| a - b,
        |a, b| a * b,
        |a, b| a / b,
        |a, b| a.abs().powf(b),
        |a, b| a.matmul(b),
        |a, b| Tensor::einsum("ij,jk->ik", [a.into(), b.into()]),
        |a, b| a.clone().mask_where(a.greater(b.clone()), b),
        |a, b| a.clone().lower_equal(b.clone()).bool_or(a.equal(b)).float(),
        |a, b| a.max_pair(b),
        |a, b| Tensor::cat(vec![a, b], 1),
        |a, b| a.slice_assign(s![1..], b.narrow(0, 0, 2)),
        |a, b| a.clone().select_assign(0, rows(&a), b, IndexingUpdateOp::Add),
        |a, b| a.atan2(b),
        |a, b| {
            let [q, k] = [a, b].map(|x| x.unsqueeze::<4>());
            attention(q.clone(), k, q, None, None, Default::default()).flatten(0, 2)
        },
    ];
    under_mixed(|device| {
        for (half, (index, op)) in halves().into_iter().cycle().zip(ops.iter().enumerate()) {
            let x = upload::<2>(&wide(&[3, 3], 1), DType::F32, device);
            let [narrow, same] =
                [half, DType::F32].map(|dtype| upload(&normal(&[3, 3], 2, half), dtype, device));
            let results =
                |w: Tensor<2>| [op(x.clone(), w.clone()), op(w, x.clone())].map(Tensor::into_data);
            assert_eq!(results(narrow), results(same), "op {index} in {half:?}");
        }
    });
}

#[test]
fn layers_and_whole_models_take_half_weights() {
    fn same<M: Module>(module: M, half: DType, run: impl Fn(M, Tensor<3>) -> Tensor<3>) {
        let x = leaf(&wide(&[2, 4, 8], 1), DType::F32);
        let [actual, expected] = both(module, half).map(|module| run(module, x.clone()));
        assert_eq!(actual.dtype(), DType::F32);
        assert!(relative_l2(&download(actual), &download(expected)) < 1e-6);
    }
    under_mixed(|device| {
        for half in halves() {
            same(LayerNormConfig::new(8).init(device), half, |layer, x| layer.forward(x));
            same(GroupNormConfig::new(2, 4).init(device), half, |layer, x| layer.forward(x));
            same(BatchNormConfig::new(4).init(device), half, |layer, x| layer.forward(x));
            same(PReluConfig::new().init(device), half, |layer, x| layer.forward(x));
            same(SwiGluConfig::new(8, 8).init(device), half, |layer, x| layer.forward(x));
            same(Conv1dConfig::new(4, 4, 3).init(device), half, |layer, x| layer.forward(x));

            let tokens = Tensor::<1, Int>::arange(0..32, device).reshape([2, 16]);
            let [actual, expected] = both(SMALLEST.init(device), half).map(|model| {
                let logits = model.logits(tokens.clone());
                let gradients =
                    GradientsParams::from_grads(logits.clone().sum().backward(), &model);
                let slopes = flattened(&model, Some(&gradients));
                let after = AdamWConfig::new().init().step(1e-3, model, gradients);
                (logits.into_data(), slopes, try_per_parameter(&after, None))
            });
            assert_eq!(actual.0, expected.0);
            assert!(relative_l2(&actual.1, &expected.1) < 0.005);
            assert!(actual.2.iter().all(|weights| weights.as_ref().unwrap().dtype() == half));
        }
    });
}

#[test]
#[cfg(feature = "fusion")]
fn products_read_half_weights_with_no_cast_after_the_first() {
    under_mixed(|device| {
        let tokens = Tensor::<1, Int>::arange(0..32, &device.clone().inner()).reshape([2, 16]);
        for half in HALVES {
            let layer = burn::nn::LinearConfig::new(16, 13).init(&tokens.device());
            let layer = layer.map(&mut Cast(half));
            device.sync().unwrap();
            let before = report().casts;
            let casts = [(); 3].map(|()| {
                download(layer.forward(tokens.clone().float().sin()).sin());
                report().casts - before
            });
            assert_eq!(casts, [if half == DType::BF16 { 0 } else { 2 }; 3]);
        }
    });
}
