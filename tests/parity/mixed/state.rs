//! Parameters, optimizers and records are plain f32.

use burn::nn::{Linear, LinearConfig};
use burn::optim::*;
use burn::tensor::Bytes;

use super::contract::{rounded, times_one, wide};
use crate::support::*;

const OPTIMIZERS: [fn() -> ModuleOptimizer; 3] =
    [|| AdamWConfig::new().init(), || SgdConfig::new().init(), || RmsPropConfig::new().init()];

/// Its gradients are small integers, which no product rounds.
fn train(optimizer: &mut ModuleOptimizer, layer: Linear, steps: std::ops::Range<u64>) -> Linear {
    steps.fold(layer, |layer, step| {
        let (device, dtype) = (&layer.devices()[0], layer.weight.val().dtype());
        let x = upload::<2>(&Array::integers(&[4, 12], step, 0..3), dtype, device);
        let gradients = GradientsParams::from_grads(layer.forward(x).sum().backward(), &layer);
        optimizer.step(1e-4, layer, gradients)
    })
}

fn copy(optimizer: &ModuleOptimizer, fresh: ModuleOptimizer) -> ModuleOptimizer {
    fresh.from_bytes(optimizer.into_bytes().unwrap()).unwrap()
}

fn layer(device: &Device) -> Linear {
    LinearConfig::new(12, 13).init(device)
}

#[test]
fn a_run_moves_to_stock_burn_and_back_with_no_rounding() {
    under_mixed(|device| {
        for make in OPTIMIZERS {
            let ([on_cpu, ours], mut optimizer) = (twins(device, layer), make());
            let expected = train(&mut make(), on_cpu, 0..12);
            let mut model = train(&mut optimizer, ours, 0..4);
            for (device, steps) in [(&Device::flex().autodiff(), 4..8), (device, 8..12)] {
                optimizer = copy(&optimizer, make());
                model =
                    train(&mut optimizer, layer(device).load_record(model.into_record()), steps);
            }
            let (actual, expected) = (flattened(&model, None), flattened(&expected, None));
            assert!(relative_l2(&actual, &expected) < 1e-6);

            // What products read follows each step, and a snapshot keeps its own.
            let snapshot = model.valid();
            let after = train(&mut optimizer, model, 12..60).valid();
            for layer in [after, snapshot] {
                let weights = layer.weight.val();
                let read = Tensor::eye(12, &weights.device()).matmul(weights.clone());
                assert_eq!(download(read), rounded(&download(weights)));
            }
        }
    });
}

#[test]
fn a_run_with_half_weights_resumes_from_its_masters() {
    under_mixed(|device| {
        for (make, half) in model_dtypes().flat_map(|half| OPTIMIZERS.map(|make| (make, half))) {
            let start = |dtype, device| Weights::new(&normal(&[2, 8], 1, half), dtype, device);
            let train = |optimizer: &mut ModuleOptimizer, model: Weights, steps: u64| {
                (0..steps).fold(model, |model, _| {
                    let gradients = model.gradients(&Array::full(&[2, 8], 0.5));
                    optimizer.step(1e-5, model, gradients)
                })
            };
            let mut before = make();
            let record = train(&mut before, start(half, device), 10).into_record();
            let resumed = start(DType::F32, device).load_record(record);
            assert_eq!(resumed.values.val().dtype(), DType::F32);
            let actual = train(&mut copy(&before, make()), resumed, 2).host();
            let expected =
                train(&mut make(), start(DType::F32, &Device::flex().autodiff()), 12).host();
            assert!(relative_l2(&actual, &expected) < 1e-6);

            // A weight that the user has replaced wins over its master.
            let edited = Weights::new(&wide(&[2, 8], 2), DType::F32, device);
            assert!(
                relative_l2(
                    &train(&mut copy(&before, make()), edited, 1).host(),
                    &wide(&[2, 8], 2)
                ) < 1e-3
            );
        }

        let stored = Bytes::from_bytes_vec(crate::records::FORMAT_1.into());
        let mut optimizers =
            [AdamWConfig::new().init(), AdamWConfig::new().init().from_bytes(stored).unwrap()];
        let exact = crate::records::train(
            &mut optimizers[0],
            crate::records::start(DType::F32, device),
            0..15,
        );
        let loaded = Weights::new(&rounded(&exact.host()), DType::F32, device);
        let [expected, actual] = [(0, exact), (1, loaded)].map(|(index, model)| {
            crate::records::train(&mut optimizers[index], model, 15..17).host()
        });
        assert!(relative_l2(&actual, &expected) < 1e-6);
    });
}

#[test]
fn one_launch_rounds_weights_of_any_widths() {
    under_mixed(|device| {
        let sizes = [[3, 4], [9, 5], [700, 7], [1, 13], [6, 1], [5, 16], [2, 4099], [33, 3]];
        let build = |device: &Device| {
            Vec::from(sizes.map(|[rows, columns]| LinearConfig::new(rows, columns).init(device)))
        };
        let [expected, actual] = twins(device, build).map(|layers| {
            let mut optimizer = AdamWConfig::new().init();
            (0..3).fold(layers, |layers, step| {
                let output = |(layer, [rows, _]): (&Linear, [usize; 2])| {
                    let x = Array::integers(&[2, rows], step, 0..3);
                    layer.forward(upload::<2>(&x, DType::F32, &layer.devices()[0])).sum()
                };
                let loss = Tensor::cat(layers.iter().zip(sizes).map(output).collect(), 0).sum();
                let gradients = GradientsParams::from_grads(loss.backward(), &layers);
                optimizer.step(0.01, layers, gradients)
            })
        });
        assert!(relative_l2(&flattened(&actual, None), &flattened(&expected, None)) < 1e-6);
        for weights in actual.iter().map(|layer| layer.weight.val()) {
            assert_eq!(
                download(times_one(weights.clone().transpose())),
                rounded(&download(weights)).transposed()
            );
        }
    });
}
