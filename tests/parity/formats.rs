//! bf16 on f16 matrix units, and FP8, through Burn.

use bf16_cli::gpt::GptConfig;
use bf16_reference::gemm::matmul;
use burn::nn::{Linear, LinearConfig, SwiGlu, SwiGluConfig};
use burn::optim::GradientsParams;
use burn::tensor::module::linear;
use cubecl::ir::FloatKind;

use crate::support::*;
use crate::training::{SMALLEST, STEADY_RATE, assert_within_two_percent, train_at};

/// A Linear layer's three products, each with its value in f64.
fn products(dtype: DType, scale: f64, device: &Device) -> [[Array; 2]; 3] {
    let [x, w, dy] = [([40, 24], 1), ([24, 16], 2), ([40, 16], 3)]
        .map(|(shape, seed)| normal(&shape, seed, dtype).map(|value| value * scale));
    let [input, weight] = [&x, &w].map(|array| upload::<2>(array, dtype, device).require_grad());
    let y = linear(input.clone(), weight.clone(), None);
    let gradients = backward_with(y.clone(), upload(&dy, dtype, device));
    [
        [download(y), matmul(&x, &w)],
        [gradient_of(&input, &gradients), matmul(&dy, &w.transposed())],
        [gradient_of(&weight, &gradients), matmul(&x.transposed(), &dy)],
    ]
}

/// Without FP8 matrix units, the plain kernel stands in.
fn in_fp8() -> Options {
    let options = Options::default().fp8(true).fp8_smallest_layer(0);
    if bf16_kernels::gemm::Fp8::applies(&client(&gpu())).is_ok() {
        options
    } else {
        options.gemm_kernel("plain")
    }
}

#[test]
fn bf16_far_outside_the_range_of_f16_runs_on_f16_units_in_both_passes() {
    isolated(|| {
        // Where Burn computes nothing in bf16, only autocast installs with it.
        let options = Options::default().strict(true).autocast(!gpu().supports_dtype(DType::BF16));
        let units = client(&gpu()).properties().features.matmul.cmma.clone();
        let has_bf16_units = units.iter().any(|unit| unit.a_type == FloatKind::BF16.into());
        let options = if has_bf16_units { options.gemm_kernel("on-f16-scaled") } else { options };
        let device = options.install(gpu()).unwrap().autodiff();
        for [actual, expected] in products(DType::BF16, 2f64.powi(40), &device) {
            assert_summed(&actual, &expected, DType::BF16, "a product");
        }
        assert_eq!(report().gemm_kernels, [("on-f16-scaled".into(), 3)].into());
        let x = upload::<2>(&Array::new(&[1, 2], [1.0, 2f64.powi(-60)]), DType::BF16, &device);
        assert_eq!(download(x.clone().matmul(x.transpose())).values, [1.0]);
        assert_eq!(report().rounded_to_f16, 2);
        assert!(
            report()
                .to_string()
                .contains("bf16 ran on f16 matrix units, and 2 elements were rounded")
        );
    });
}

#[test]
fn fp8_takes_both_passes_and_leaves_a_small_layer_counted() {
    let log = isolated(|| {
        for [actual, expected] in products(half(), 1.0, &install(in_fp8())) {
            assert!((0.02..0.05).contains(&relative_l2(&actual, &expected)));
        }
        for [actual, expected] in products(half(), 1.0, &install(in_fp8().fp8_smallest_layer(30))) {
            assert_summed(&actual, &expected, half(), "a product");
        }
        let report = report();
        let in_fp8 = report.gemm_kernels.iter().filter(|(kernel, _)| kernel.ends_with("in fp8"));
        assert_eq!((report.fp8_layers, in_fp8.map(|(_, count)| count).sum::<u64>()), (1, 3));
        assert_eq!(report.not_in_fp8, [("it is too small to gain", 1)].into());
    });
    assert!(log.is_none_or(|log| log.contains("fp8: a Linear layer stays in the half type")));
}

#[derive(Module, Debug)]
struct Gated {
    up: SwiGlu,
    down: Linear,
}

#[test]
fn fp8_casts_compute_a_gate_and_its_gradients_and_serve_all_their_products() {
    isolated(|| {
        let (width, hidden) = (20, 132);
        let models = twins(&install_mixed(in_fp8()), |device| Gated {
            up: SwiGluConfig::new(width, hidden).init(device),
            down: LinearConfig::new(hidden, width).with_bias(false).init(device),
        });
        let [x, dy] = [1, 2].map(|seed| normal(&[3, 1333, width], seed, half()));
        let [expected, actual] = models.map(|model| {
            let device = model.down.weight.device();
            let x = upload::<3>(&x, DType::F32, &device).require_grad();
            let y = model.down.forward(model.up.forward(x.clone()));
            let gradients = (y.clone() * upload(&dy, DType::F32, &device)).sum().backward();
            let mut all = vec![gradient_of(&x, &gradients), download(y)];
            all.extend(per_parameter(
                &model,
                Some(&GradientsParams::from_grads(gradients, &model)),
            ));
            all
        });
        for (index, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
            let error = relative_l2(actual, expected);
            assert!((0.02..0.09).contains(&error), "result {index} is off by {error}");
        }
        // Of the 18 operands, the weights take 6 launches. The input takes one in each pass, the output's
        // gradient one, and the gate one in each pass.
        let casts = if cfg!(feature = "fusion") { 6 + 2 + 1 + 2 } else { 18 };
        assert_eq!(report().ran("fp8_cast"), casts, "{}", report());
    });
}

#[test]
fn fp8_is_refused_without_its_matrix_units_and_in_deterministic_mode() {
    isolated(|| {
        let refusal =
            |options: Options| options.fp8(true).dtype(half().into()).install(gpu()).err();
        let exact = refusal(Options::default().deterministic(true)).unwrap();
        assert!(exact.to_string().contains("turn off fp8 or deterministic"));
        let lacking = bf16_kernels::gemm::Fp8::applies(&client(&gpu())).is_err();
        let message = refusal(Options::default()).map(|error| error.to_string());
        assert_eq!(message.is_some_and(|message| message.contains("no FP8 matrix units")), lacking);
    });
}

#[test]
#[ignore = "needs a CUDA card with FP8"]
fn the_gpt_in_fp8_ends_at_its_bf16_loss() {
    isolated(|| {
        let config = GptConfig { width: 256, heads: 4, context: 64, layers: 2, ..SMALLEST };
        assert_within_two_percent([Options::default(), in_fp8()].map(|options| {
            let [_, model] = twins(&install(options), |device| config.init(device));
            train_at(STEADY_RATE, model, [16, config.context], 300).1
        }));
        assert_eq!(report().fp8_layers, 300 * 9);
    });
}
