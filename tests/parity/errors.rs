use bf16_burn::{Error, check};
use burn::nn::RotaryEncodingConfig;
use burn::nn::loss::CrossEntropyLossConfig;
use burn::optim::SgdConfig;
use burn::tensor::module::{attention, embedding, layer_norm, linear};

use crate::support::*;

#[test]
fn a_bad_index_gives_nan_and_an_error_that_names_the_op() {
    isolated(|| {
        let device = device();
        let rows = embedding(full([4, 2], 1.0, half()), Tensor::from_ints([[1, 4]], &device));
        assert!(download(rows).values.iter().map(|x| x.is_nan()).eq([false, false, true, true]));
        assert!(report().to_string().contains("fault: embedding: index 4 is out of range"));
        assert_eq!(check(&device), Err(Error::IndexOutOfRange { op: "embedding", index: 4 }));
        assert_eq!(check(&device), Ok(()));

        let loss = CrossEntropyLossConfig::new()
            .init(&device)
            .forward(full([2, 3], 0.0, half()), Tensor::from_ints([0, -1], &device));
        assert!(download(loss).values[0].is_nan());
        assert_eq!(check(&device), Err(Error::IndexOutOfRange { op: "cross_entropy", index: -1 }));
        assert_eq!(report().faults.len(), 2);
    });
}

#[test]
fn mismatches_fail_at_the_call() {
    let (matrix, heads) =
        (|rows, cols| full([rows, cols], 1.0, half()), |count| full([1, count, 3, 8], 1.0, half()));
    let elsewhere = || upload::<2>(&Array::full(&[2, 2], 1.0), half(), &Device::flex());
    let messages = [
        (
            panic_of(|| linear(matrix(2, 3), matrix(4, 2), None)),
            "linear: cannot multiply [2, 3] by [4, 2]",
        ),
        (
            panic_of(|| linear(matrix(2, 3), matrix(3, 2), Some(full([5], 1.0, half())))),
            "linear: a bias of shape",
        ),
        (panic_of(|| matrix(2, 2).matmul(full([2, 2], 1.0, DType::F32))), "Cast one of them"),
        (panic_of(|| linear(matrix(2, 2), elsewhere(), None)), "Move one with to_device"),
        (
            panic_of(|| layer_norm(matrix(2, 3), full([4], 1.0, half()), None, 1e-5)),
            "layer_norm: a parameter of shape",
        ),
        (
            panic_of(|| attention(heads(3), heads(2), heads(2), None, None, Default::default())),
            "attention: expected queries",
        ),
    ];
    messages
        .iter()
        .for_each(|(message, expected)| assert!(message.contains(expected), "{message}"));
    assert_eq!(download(matrix(1, 2).matmul(matrix(2, 1))).values, [2.0]);
}

#[test]
fn a_fallback_is_an_error_in_strict_mode() {
    let message = panic_of(|| full([2, 2], 1.0, DType::F32).matmul(full([2, 2], 1.0, DType::F32)));
    assert!(
        message.contains("matmul would fall back to stock Burn: its operands are f32")
            && message.contains("turn strict mode off")
    );
}

#[test]
fn a_fallback_is_counted_and_logged_once() {
    let log = isolated(|| {
        let device = install(Options::default());
        let x = upload::<1>(&Array::new(&[2], [0.0, 0.0]), DType::F64, &device);
        (0..3).for_each(|_| {
            assert_eq!(download(burn::tensor::activation::sigmoid(x.clone())).values, [0.5; 2])
        });
        assert!(
            report().to_string().contains("0/3\n    3 fell back: its type is not"),
            "{}",
            report()
        );
        let json: serde_json::Value = serde_json::from_str(&report().to_json()).unwrap();
        assert_eq!(json["ops"]["sigmoid"]["fallbacks"]["its type is not bf16, f16 or f32"], 3);
    });
    assert!(log.is_none_or(|log| log.matches("fallback: sigmoid runs on stock Burn").count() == 1));
}

#[test]
fn a_table_computed_from_a_parameter_falls_back_and_keeps_its_gradient() {
    isolated(|| {
        let device = install(Options::default());
        let x = upload::<2>(&normal(&[2, 4], 1, half()), half(), &device);
        let moves = |gradient: Array| gradient.values.iter().any(|&value| value != 0.0);

        let mut loss = CrossEntropyLossConfig::new().init(&device);
        let weights = Tensor::<1>::zeros([4], &device).require_grad();
        loss.weights = Some(weights.clone().exp());
        let mean = loss.forward(x.clone(), Tensor::from_ints([0, 3], &device));
        assert!(moves(gradient_of(&weights, &mean.backward())));

        let mut rotary = RotaryEncodingConfig::new(2, 4).init(&device);
        let table = rotary.freq_complex.detach().require_grad();
        rotary.freq_complex = table.clone() * 2.0;
        assert!(moves(gradient_of(&table, &rotary.forward(x).sum().backward())));

        let counts = report().ops;
        assert_eq!(counts["cross_entropy"].fallbacks["its class weights are trained"], 1);
        assert_eq!(counts["rotary"].fallbacks["its table is trained"], 1);
    });
}

#[test]
fn f64_is_counted_in_a_broadcast_and_in_the_optimizer() {
    isolated(|| {
        let model =
            Weights::new(&Array::full(&[1, 2], 1.0), DType::F64, &install(Options::default()));
        drop(model.values.val() + model.values.val().transpose());
        let gradients = model.gradients(&model.host());
        assert_eq!(SgdConfig::new().init().step(0.5, model, gradients).host().values, [0.5; 2]);
        assert!(["add", "optimizer"].iter().all(|op| report().ops[op].fallbacks.len() == 1));
    });
}

#[test]
fn running_out_of_memory_names_the_size_and_the_way_out_and_the_next_op_works() {
    isolated(|| {
        let column = full([1 << 19, 8], 1.0, half()).inner();
        let product = column.clone().matmul(column.transpose());
        let error = product.slice([0..1, 0..1]).try_into_data().unwrap_err().to_string();
        assert!(error.contains(&(1u64 << 39).to_string()), "{error}");
        assert!(error.contains("use a smaller batch"), "{error}");
        let row = full([1, 8], 1.0, half());
        assert_eq!(download(row.clone().matmul(row.transpose())).values, [8.0]);
    });
}

#[test]
fn a_quantized_parameter_of_a_norm_is_a_counted_fallback() {
    isolated(|| {
        let device = install(Options::default());
        let x = upload::<2>(&normal(&[2, 32], 1, half()), half(), &device).require_grad();
        let scheme = device.settings().quantization.scheme;
        let quantized = |gamma: Tensor<1>| gamma.set_require_grad(false).quantize_dynamic(&scheme);
        let both_passes = |y: Tensor<2>| {
            let gradients = (y.clone() * x.clone().detach().exp()).sum().backward();
            [download(y), gradient_of(&x, &gradients)]
        };
        let mut layer = burn::nn::LayerNormConfig::new(32).init(&device);
        let mut rms = burn::nn::RmsNormConfig::new(32).init(&device);
        let expected = [layer.forward(x.clone()), rms.forward(x.clone())].map(both_passes);
        (layer.gamma, rms.gamma) = (layer.gamma.map(quantized), rms.gamma.map(quantized));
        let actual = [layer.forward(x.clone()), rms.forward(x.clone())].map(both_passes);
        for (actual, expected) in actual.iter().flatten().zip(expected.iter().flatten()) {
            assert!(relative_l2(actual, expected) < 0.02);
        }
        for op in ["layer_norm", "rms_norm"] {
            assert!(report().ops[op].fallbacks.keys().any(|why| why.contains("is quantized")));
        }
    });
}
