//! The same bits at any batch size, run and number of shards.

use bf16_burn::ParallelLinear;
use bf16_cli::gpt::{GptConfig, LanguageModel, Past};
use bf16_reference::process::{Machine, role};
use burn::module::{ModuleMapper, Param};
use burn::nn::{Linear, LinearConfig};
use burn::optim::AdamWConfig;
use burn::tensor::distributed::{DistributedConfig, DistributedContext, ReduceOperation};

use crate::support::*;
use crate::training::{SMALLEST, train};

fn deterministic() -> Options {
    Options::default().deterministic(true).strict(true)
}

#[test]
fn a_row_has_the_same_bits_in_any_batch() {
    isolated(|| {
        let device = install(deterministic());
        let (k, n) = if on_cuda() { (4096, 520) } else { (320, 24) };
        let (rows, weight) = (
            normal(&[1024, k], 1, DType::F32),
            upload::<2>(&normal(&[k, n], 2, DType::F32), DType::F32, &device),
        );
        // With f32 results, a change of order cannot hide in the rounding.
        let last_row = |m: usize| {
            let x = upload::<2>(&rows.narrow(0, 1024 - m, m), DType::F32, &device);
            download(bf16_burn::autocast(half().into(), || x.matmul(weight.clone()))).narrow(
                0,
                m - 1,
                1,
            )
        };
        let alone = last_row(1);
        [2, 17, 128, 257, 1024].into_iter().for_each(|m| assert_eq!(last_row(m), alone, "M = {m}"));
    });
}

#[test]
fn logits_are_the_same_alone_in_a_batch_and_one_token_at_a_time() {
    isolated(|| {
        let device = install(deterministic()).inner();
        let config = if on_cuda() {
            GptConfig { vocabulary: 1000, context: 150, layers: 2, ..GptConfig::GPT2_SMALL }
        } else {
            GptConfig { context: 36, ..SMALLEST }
        };
        let (model, length) = (config.init(&device), config.context);
        let tokens = indices::<2>(&Array::integers(&[3, length], 1, 0..256), &device);
        let alone = download(model.logits(tokens.clone().narrow(0, 2, 1)));
        assert_eq!(download(model.logits(tokens.clone())).narrow(0, 2 * length, length), alone);
        let mut past = Past::default();
        for position in 0..length {
            let logits =
                model.decode(tokens.clone().slice([2..3, position..position + 1]), &mut past);
            assert_eq!(download(logits), alone.narrow(0, position, 1), "position {position}");
        }
    });
}

/// Runs the calling test on each of `machines`, and returns what `result` gave there.
fn results_on(machines: [&Machine; 2], result: impl FnOnce() -> Array) -> Option<[String; 2]> {
    if role().is_some() {
        std::fs::write("result", format!("{:?}", result().values)).unwrap();
        return None;
    }
    Some(machines.map(|machine| {
        machine.run("child");
        std::fs::read_to_string(machine.folder().join("result")).unwrap()
    }))
}

#[test]
fn two_cold_processes_train_to_the_same_weights() {
    let results = results_on([&Machine::cold(), &Machine::cold()], || {
        let (config, batch) = if on_cuda() { (GptConfig::TINY, 64) } else { (SMALLEST, 2) };
        let device = install(deterministic());
        device.seed(1);
        let (model, losses) = train(config.init(&device), [batch, config.context], 50);
        assert!(losses[49] < losses[0] - 1.0);
        flattened(&model, None)
    });
    assert!(results.is_none_or(|[first, second]| first == second));
}

#[test]
fn a_step_on_a_cold_cache_has_the_bits_of_a_warm_one() {
    let machine = Machine::cold();
    let results = results_on([&machine, &machine], || {
        let model = Weights::new(&normal(&[40, 24], 1, half()), half(), &device());
        let loss = leaf::<2>(&normal(&[9, 40], 2, half()), half())
            .matmul(model.values.val())
            .square()
            .sum();
        let gradients = burn::optim::GradientsParams::from_grads(loss.backward(), &model);
        AdamWConfig::new().init().step(0.1, model, gradients).host()
    });
    assert!(results.is_none_or(|[cold, warm]| cold == warm));
}

#[test]
fn sharded_layers_have_the_bits_of_the_whole_layer() {
    isolated(|| {
        let device = install(deterministic());
        let (rows, k, n) = if on_cuda() { (700, 1280, 768) } else { (35, 256, 256) };
        let (whole, dy) = (
            LinearConfig::new(k, n).init(&device),
            upload::<3>(&normal(&[2, rows, n], 2, half()), half(), &device),
        );
        let results = |forward: &dyn Fn(Tensor<3>) -> Tensor<3>,
                       weights: Vec<Tensor<2>>,
                       axis,
                       bias: Tensor<1>| {
            let x = upload::<3>(&normal(&[2, rows, k], 1, half()), half(), &device).require_grad();
            let y = forward(x.clone());
            let gradients = backward_with(y.clone(), dy.clone());
            let weight = Tensor::cat(
                weights.iter().map(|weight| weight.grad(&gradients).unwrap()).collect(),
                axis,
            );
            [
                download(y),
                gradient_of(&x, &gradients),
                download(weight),
                gradient_of(&bias, &gradients),
            ]
        };
        for options in
            [deterministic(), deterministic().bf16_tree_nodes(true).narrowest_tree_leaves()]
        {
            install(options);
            let expected = results(
                &|x| whole.forward(x),
                vec![whole.weight.val()],
                0,
                whole.bias.as_ref().unwrap().val(),
            );
            let cuts: [fn(Linear, &[Device]) -> _; 2] =
                [ParallelLinear::by_rows, ParallelLinear::by_columns];
            for (axis, count) in [1, 2, 4, 8].into_iter().flat_map(|count| [(0, count), (1, count)])
            {
                let layer = cuts[axis](whole.clone(), &vec![device.clone(); count]).unwrap();
                let shards = layer.shards.iter().map(|shard| shard.val()).collect();
                let actual = results(
                    &|x| layer.forward(x),
                    shards,
                    axis,
                    layer.bias.as_ref().unwrap().val(),
                );
                assert!(
                    actual == expected,
                    "{count} shards along {axis}: {:?}",
                    [0, 1, 2, 3].map(|i| actual[i] == expected[i])
                );
                assert_eq!(flattened(&layer.into_linear(), None), flattened(&whole, None));
            }
        }
    });
}

#[test]
fn a_layer_stays_trained_or_frozen_when_it_is_cut_and_joined() {
    for (device, trained) in
        [device(), device().inner()].iter().flat_map(|d| [(d, true), (d, false)])
    {
        let mut whole = LinearConfig::new(64, 8).init(device);
        whole.weight = whole.weight.set_require_grad(trained);
        let cut = ParallelLinear::by_rows(whole, &[device.clone(), device.clone()]).unwrap();
        let weights =
            cut.clone().train().shards.into_iter().chain([cut.into_linear().train().weight]);
        assert!(
            weights.map(|weight| weight.val().is_require_grad()).eq([trained; 3]),
            "{device:?}"
        );
    }
}

#[test]
fn shards_that_are_not_subtrees_are_refused_with_a_size_that_would_do() {
    let refusal = |count| {
        ParallelLinear::by_rows(LinearConfig::new(200, 8).init(&device()), &vec![device(); count])
            .unwrap_err()
            .to_string()
    };
    assert!(refusal(4).contains("K must be a multiple of 128, such as 256"));
    assert!(
        refusal(3).contains("use 1, 2, 4, 8")
            && refusal(16).contains("at most 8 shards")
            && refusal(0).contains("1 to 64 devices")
    );
}

#[test]
fn a_stock_op_whose_order_is_tuned_is_counted_or_refused() {
    isolated(|| {
        let device = install(Options::default().deterministic(true));
        let sum = || Tensor::<1, Int>::ones([64], (&device, DType::U64)).sum().into_scalar::<u64>();
        assert_eq!(sum(), 64);
        assert!(report().to_string().contains("may not repeat its bits"), "{}", report());
        install(deterministic());
        sum();
        assert!(
            bf16_burn::check(&device).unwrap_err().to_string().contains("may not repeat its bits")
        );
    });
}

#[test]
#[ignore = "needs a CUDA card, and libnccl.so on the library path"]
fn data_parallel_training_on_one_rank_has_the_bits_of_plain_training() {
    struct Distribute;
    impl ModuleMapper for Distribute {
        fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
            let id = param.id;
            param.map(|tensor| tensor.set_distributed(id))
        }
    }
    isolated(|| {
        let device = install(Options::default().deterministic(true));
        let model = || twins(&device, |device| GptConfig::TINY.init(device))[1].clone();
        let weights = |model| flattened(&train(model, [64, 64], 5).0, None);
        let has_nccl = || std::fs::read_to_string("/proc/self/maps").unwrap().contains("libnccl");
        let plain = weights(model());
        let config = DistributedConfig { all_reduce_op: ReduceOperation::Mean };
        let _context = DistributedContext::init(vec![device.clone()], config);
        assert!(weights(model().map(&mut Distribute)) == plain && has_nccl());
    });
}
