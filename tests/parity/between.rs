//! What lies between our kernels: arithmetic, its gradients, random numbers, and their memory.

use burn::nn::loss::BinaryCrossEntropyLossConfig;
use burn::tensor::{Distribution, IndexingUpdateOp};

use crate::support::*;

/// The gradients of `loss` for integer leaves of these shapes are those on the CPU.
#[track_caller]
fn assert_as_on_the_cpu(shapes: [[usize; 2]; 3], loss: impl Fn([Tensor<2>; 3]) -> Tensor<1>) {
    let [expected, actual] =
        [(Device::flex().autodiff(), DType::F32), (device(), half())].map(|(device, dtype)| {
            let leaf = |index: usize| {
                upload(&Array::integers(&shapes[index], index as u64, -2..3), dtype, &device)
                    .require_grad()
            };
            let leaves: [Tensor<2>; 3] = std::array::from_fn(leaf);
            let gradients = loss(leaves.clone()).backward();
            leaves.map(|leaf| gradient_of(&leaf, &gradients).values)
        });
    assert_eq!(actual, expected);
}

fn count(mask: Tensor<1, Bool>) -> i32 {
    mask.int().sum().into_scalar()
}

#[test]
fn a_transposed_product_and_an_empty_broadcast_have_their_gradients() {
    assert_as_on_the_cpu([[1, 16], [1, 16], [16, 1]], |[a, b, w]| (w * (a * b).transpose()).sum());
    assert_as_on_the_cpu([[1, 16], [1, 16], [16, 4]], |[a, b, w]| (w * (a * b).transpose()).sum());
    assert_as_on_the_cpu([[0, 72], [1, 72], [1, 72]], |[e, x, w]| {
        (w.clone() * e).sum() + (w * x).sum()
    });
}

#[test]
fn the_gradients_of_many_uses_add_up_in_f32() {
    // Past 2048, neither half type can add 1.
    for uses in [384, 2304] {
        let weight = full([1, 8], 1.0, half());
        let joined = Tensor::cat((0..uses).map(|_| weight.clone() * 1.0).collect(), 0);
        assert_eq!(gradient_of(&weight, &joined.sum().backward()).values, [f64::from(uses); 8]);
    }
}

#[test]
fn gradients_add_up_in_the_order_of_their_arrival() {
    // 1 absorbs each of the square's two gradients, but would not absorb their sum.
    let x = full([8], 0.5f64.powi(24), DType::F32);
    let loss = ((x.clone() + x.clone() * x.clone()) * full([8], 1.0, DType::F32)).sum();
    assert_eq!(gradient_of(&x, &loss.backward()).values, [1.0; 8]);
}

#[test]
fn a_gradient_is_rounded_once() {
    let logit = full([1], 6.0, half());
    let loss = BinaryCrossEntropyLossConfig::new().with_logits(true).init(&device());
    let gradients = loss.forward(logit.clone(), Tensor::ones([1], &device())).backward();
    let slope = gradient_of(&logit, &gradients).values[0];
    assert!((slope / -0.002_473 - 1.0).abs() < 0.01, "{slope}");

    // A `sync` in another test would store the square of `b`, which overflows.
    isolated(|| {
        let b = full([1], 400.0, DType::F16);
        let gradients = (b.full_like(300.0) / b.clone()).sum().backward();
        assert_rounded(
            &gradient_of(&b, &gradients),
            &Array::full(&[1], -0.001_875),
            DType::F16,
            "300 / b",
        );
    });
}

#[test]
fn all_readers_of_a_value_see_the_same_one() {
    for dtype in HALVES {
        let values = |values: &[f32]| {
            upload::<1>(&Array::new(&[values.len()], values.to_vec()), dtype, &device())
        };
        let thirds = || values(&[5.0, 8.0, 17.0]) / 3.0;
        let (early, late) = (thirds(), thirds());
        let least = early.clone().min();
        assert_eq!(download((early - least).sqrt()).values[0], 0.0);
        // Here the arithmetic reads it first.
        assert_eq!(download((late.clone() * 1.0 - late.min()).sqrt()).values[0], 0.0);
        let almost = values(&[10.0]) * 0.09999;
        assert_eq!(download(almost.clone() - almost.floor()).values, [0.0]);
    }
    // A softmax by hand, on a row that is all padding.
    let scores = upload::<1>(&Array::new(&[4], [1.0, 2.0, 3.0, 4.0]), DType::BF16, &device());
    let masked = scores.ones_like() * -1e9 + scores;
    let weights = (masked.clone() - masked.max_dim(0)).exp();
    assert_eq!(download(weights.clone() / weights.sum_dim(0)).values, [0.25; 4]);
}

#[test]
fn random_draws_have_the_resolution_of_f32_and_miss_their_end() {
    let draw =
        |count, low| Tensor::<1>::random([count], Distribution::Uniform(low, 1.0), &device());
    let gumbel = -(-draw(65_536, 1e-10).log()).log();
    assert_eq!(count(gumbel.is_finite()), 65_536);
    assert!(download(draw(65_536, 1e-10)).values.iter().all(|x| 0.0 < *x && *x < 1.0));
    let dropped = count(draw(1 << 20, 0.0).lower_elem(0.999).bool_not());
    assert!((900..1200).contains(&dropped), "{dropped}");
    let rare: i32 = Tensor::<1>::from_floats([0.999, 0.001], &device())
        .categorical(100_000)
        .sum()
        .into_scalar();
    assert!((60..145).contains(&rare), "{rare}");
}

#[test]
fn each_distribution_has_its_moments() {
    let moments = |distribution| {
        let draws =
            download(Tensor::<1>::random([1 << 16], distribution, (&device(), DType::F32))).values;
        let mean = draws.iter().sum::<f64>() / 65_536.0;
        [mean, draws.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / 65_536.0]
    };
    for (distribution, expected) in [
        (Distribution::Uniform(1.0, 4.0), [2.5, 0.75]),
        (Distribution::Normal(1.0, 0.5), [1.0, 0.25]),
        (Distribution::Bernoulli(0.25), [0.25, 0.1875]),
    ] {
        let actual = moments(distribution);
        assert!(actual.iter().zip(expected).all(|(a, b)| (a - b).abs() < 0.025), "{actual:?}");
    }
    let dice = Tensor::<1, Int>::random([4096], Distribution::Uniform(-2.0, 4.0), &device());
    assert!((-2..4).all(|face| (550..820).contains(&count(dice.clone().equal_elem(face)))));
    assert_eq!([dice.clone().min(), dice.max()].map(Tensor::into_scalar::<i32>), [-2, 3]);
}

#[test]
fn a_draw_follows_the_seed_whenever_it_is_computed() {
    isolated(|| {
        let draws = |is_reversed| {
            device().seed(3);
            let mut draws =
                [(); 2].map(|()| Tensor::<1>::random([64], Distribution::Default, &device()));
            draws.rotate_left(usize::from(is_reversed));
            draws.map(|draw| download(draw).values)
        };
        let ([first, second], reversed) = (draws(false), draws(true));
        assert_ne!(first, second);
        assert_eq!(reversed, [second, first]);
    });
}

#[test]
fn integer_indexing_checks_its_bounds() {
    isolated(|| {
        let device = device();
        let (table, bad) = (
            Tensor::<1, Int>::arange(5..9, &device),
            Tensor::<1, Int>::from_ints([1, 1 << 28], &device),
        );
        let twos = || bad.full_like(2);
        let results = [
            ("stock select", table.clone().select(0, bad.clone())),
            ("stock gather", table.clone().greater_elem(6).gather(0, bad.clone()).int()),
            ("stock scatter", table.clone().scatter(0, bad.clone(), twos(), IndexingUpdateOp::Add)),
        ];
        let error = bf16_burn::check(&device).unwrap_err().to_string();
        assert!(
            error.contains("index 268435456 is out of range, so its output is wrong"),
            "{error}"
        );
        for (op, _) in results {
            assert!(report().faults.iter().any(|fault| fault.starts_with(op)), "{op}");
        }
        let good = table.select(0, twos());
        assert_eq!(good.into_data().iter::<i32>().collect::<Vec<_>>(), [7, 7]);
        bf16_burn::check(&device).unwrap();
    });
}

#[test]
fn forward_passes_that_end_in_a_slice_keep_nothing_alive() {
    isolated(|| {
        let in_use = || bytes_in_use(&device());
        let weight = full([256, 256], 0.5, half());
        let before = in_use();
        for _ in 0..6 {
            download(
                burn::tensor::activation::softmax(weight.clone().exp(), 1).tanh().narrow(0, 3, 1),
            );
        }
        // Burn frees the graphs that nothing can reach when a backward pass over the same weight ends.
        weight.clone().sum().backward();
        assert!(in_use() < before + 256 * 256, "{} bytes, from {before}", in_use());
    });
}

#[test]
fn a_million_ops_with_no_read_run_in_bounded_memory() {
    isolated(|| {
        let device = device().inner();
        let resident = || -> u64 {
            std::fs::read_to_string("/proc/self/statm")
                .unwrap()
                .split(' ')
                .nth(1)
                .unwrap()
                .parse::<u64>()
                .unwrap()
                * 4096
        };
        let mut x = Tensor::<2>::zeros([64, 64], (&device, DType::F32));
        let mut run = |ops: usize| {
            for _ in 0..ops / 4 {
                x = (x.clone().transpose() + 2.0).neg().abs();
            }
            resident()
        };
        let (early, late) = (run(200_000), run(800_000));
        assert!(late < early + (64 << 20), "{early} bytes grew to {late}");
        assert_eq!(download(x).values, [500_000.0; 64 * 64]);
        let reserved = device.memory_pool_usage().unwrap().bytes_reserved;
        assert!(reserved < 64 << 20, "{reserved}");
    });
}

#[test]
fn the_report_accounts_for_every_op() {
    isolated(|| {
        let x = upload::<1>(&Array::integers(&[8], 1, 0..5), DType::F32, &device().inner());
        download((x.exp() * 2.0).cummax(0).sum());
        let report = report();
        let names = |counts: &std::collections::BTreeMap<String, u64>| {
            Vec::from_iter(counts.keys().cloned())
        };
        assert_eq!(names(&report.fused), ["Exp", "MulScalar"]);
        assert_eq!(names(&report.stock), ["CumMax"]);
        assert_eq!([report.ran("elementwise"), report.ran("sum")], [1, 1]);
        assert!(report.to_string().contains("stock ops:\n  CumMax"), "{report}");
    });
}
