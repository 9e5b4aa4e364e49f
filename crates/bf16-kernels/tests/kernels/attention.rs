use bf16_kernels::attention::{Attention, Dropout, Engine};
use bf16_kernels::{Dtype, View};
use bf16_reference::attention::Attention as Reference;
use bf16_reference::{Array, within_twice};

use crate::support::*;

fn engines() -> impl Iterator<Item = Engine> {
    Engine::ALL.into_iter().filter(|engine| engine.applies(&client()).is_ok())
}

struct Case {
    batch: usize,
    /// Of the queries and of the keys.
    heads: [usize; 2],
    lengths: [usize; 2],
    /// Of the keys and of the values.
    dimensions: [usize; 2],
    dtype: Dtype,
    layout: Layout,
}

const USUAL: Case = Case {
    batch: 2,
    heads: [2, 2],
    lengths: [150, 150],
    dimensions: [32, 32],
    dtype: Dtype::F16,
    layout: Layout::Dense,
};

impl Case {
    /// The inputs, and the output's gradient.
    fn arrays(&self) -> [Array; 4] {
        let mut seed = 0;
        [(0, 0), (1, 0), (1, 1), (0, 1)].map(|(side, kind)| {
            seed += 1;
            Array::normal(
                &[self.batch, self.heads[side], self.lengths[side], self.dimensions[kind]],
                seed,
                format(self.dtype),
            )
        })
    }

    fn problem(&self, inputs: [&Array; 3], reference: &Reference) -> Attention {
        let mut problem =
            Attention::new(inputs.map(|input| upload_as(input, self.dtype, self.layout)));
        problem.scale = reference.scale.map_or(problem.scale, |scale| scale as f32);
        (problem.causal, problem.quiet) = (reference.causal, reference.quiet);
        problem.softcap = reference.softcap.map(|cap| cap as f32);
        let mask = |mask: &Array| {
            upload_indices(&mask.values.iter().map(|&x| x as i64).collect::<Vec<_>>(), &mask.shape)
        };
        problem.masks = reference.masks.iter().map(mask).collect();
        problem.masked_score =
            reference.masked_score.map_or(problem.masked_score, |score| score as f32);
        problem.bias = reference.bias.as_ref().map(|bias| upload_as(bias, self.dtype, self.layout));
        problem
    }

    #[track_caller]
    fn check(&self, reference: Reference, dropout: Option<Dropout>) {
        self.check_on(engines(), &self.arrays(), reference, dropout);
    }

    #[track_caller]
    fn check_on(
        &self,
        engines: impl Iterator<Item = Engine>,
        [q, k, v, gradient]: &[Array; 4],
        reference: Reference,
        dropout: Option<Dropout>,
    ) {
        let mut problem = self.problem([q, k, v], &reference);
        problem.dropout = dropout;
        problem.splits_keys = true;
        let [expected, peer] = [None, Some(format(self.dtype))].map(|rounding| {
            let mut results = Reference { rounding, ..reference.clone() }.run([q, k, v], gradient);
            if let Some(bias) = &reference.bias {
                results[4] = results[4]
                    .summed_to(&bias.shape)
                    .map(|x| rounding.map_or(x, |format| format.round(x)));
            }
            results
        });
        for engine in engines {
            let results = run(&problem, engine, &upload_as(gradient, self.dtype, self.layout));
            assert_eq!(results.len(), 4 + usize::from(reference.bias.is_some()));
            for (index, actual) in results.iter().enumerate() {
                let verdict =
                    within_twice(actual, &peer[index], &expected[index], format(self.dtype));
                assert_eq!(
                    verdict,
                    Ok(()),
                    "result {index} of {engine:?}, lengths {:?}, dimensions {:?}",
                    self.lengths,
                    self.dimensions
                );
            }
        }
    }
}

/// The output and the gradients.
fn run(problem: &Attention, engine: Engine, gradient: &View) -> Vec<Array> {
    spoil_free_memory(gradient.shape(), gradient.dtype());
    let forward = problem.forward(&client(), engine).unwrap();
    let gradients = problem.inputs.each_ref().map(|input| {
        upload_as(&Array::full(input.shape(), f64::NAN), input.dtype(), Layout::Pitched)
    });
    let bias = problem.backward(&client(), engine, &forward, gradient, &gradients, true).unwrap();
    [forward.output].iter().chain(&gradients).chain(&bias).map(download).collect()
}

fn causal() -> Reference {
    Reference { causal: true, ..Default::default() }
}

#[test]
fn any_lengths_with_and_without_causality() {
    for lengths in [[1, 1], [1, 200], [130, 3], [128, 256], [300, 129], [70, 333]] {
        Case { lengths, ..USUAL }.check(Reference::default(), None);
        Case { lengths, ..USUAL }.check(causal(), None);
    }
}

#[test]
fn bf16_far_outside_the_range_of_f16_on_f16_units_and_on_none() {
    let case = Case { dtype: Dtype::Bf16, batch: 1, lengths: [70, 100], ..USUAL };
    let mut exponents = [40, -40, 50, -70].into_iter();
    let arrays = case.arrays().map(|array| {
        let scale = 2f64.powi(exponents.next().unwrap());
        array.map(|x| x * scale)
    });
    let engines = [Engine::PortableOnF16, Engine::PortableScalar];
    case.check_on(engines.into_iter(), &arrays, causal(), None);
}

#[test]
fn every_head_dimension_in_both_types() {
    let all = [
        ([64, 64], Dtype::Bf16),
        ([128, 128], Dtype::F16),
        ([96, 96], Dtype::Bf16),
        ([20, 7], Dtype::F16),
        ([128, 40], Dtype::Bf16),
        ([160, 160], Dtype::F16),
        ([256, 256], Dtype::Bf16),
        ([192, 128], Dtype::F16),
        ([40, 200], Dtype::Bf16),
    ];
    for (index, (dimensions, dtype)) in
        all.into_iter().enumerate().filter(|(index, _)| on_cuda() || index % 3 != 2)
    {
        let layout = [Layout::Pitched, Layout::Dense, Layout::Transposed][index % 3];
        Case { dimensions, dtype, layout, batch: 1, lengths: [140, 270], ..USUAL }
            .check(causal(), None);
    }
}

#[test]
fn grouped_heads_and_more_tiles_than_cubes() {
    let (batch, length) = if on_cuda() { (25, 600) } else { (6, 150) };
    Case { batch, heads: [6, 2], lengths: [length; 2], ..USUAL }.check(causal(), None);
}

#[test]
fn a_large_cap_leaves_the_scores_as_they_are() {
    for cap in [50.0, 1e8] {
        Case { lengths: [20, 70], ..USUAL }
            .check(Reference { softcap: Some(cap), ..causal() }, None);
    }
}

#[test]
fn scores_of_any_size_pick_one_key() {
    for (dtype, power) in [(Dtype::F16, 9), (Dtype::F16, 13), (Dtype::Bf16, 55)] {
        let case = Case { dtype, ..USUAL };
        let [q, k, v, gradient] = &case.arrays();
        let [q, k] = &[q, k].map(|input| input.map(|x| x * 2f64.powi(power)));
        let [expected, peer] = [None, Some(format(dtype))]
            .map(|rounding| Reference { rounding, ..causal() }.run([q, k, v], gradient));
        for engine in engines() {
            let results =
                run(&case.problem([q, k, v], &causal()), engine, &upload(gradient, dtype));
            for index in [0, 3] {
                let verdict =
                    within_twice(&results[index], &peer[index], &expected[index], format(dtype));
                assert_eq!(verdict, Ok(()), "result {index} of {engine:?} at 2^{power}");
            }
            // These are 0 but for a cancellation's error, times the huge inputs.
            let mut of_queries_and_keys = results[1].values.iter().chain(&results[2].values);
            assert!(of_queries_and_keys.all(|x| x.abs() < 2f64.powi(power - 10)), "{engine:?}");
        }
    }
}

#[test]
fn scale_cap_mask_and_bias() {
    let case = Case { lengths: [70, 140], ..USUAL };
    let mut mask = Array::integers(&[2, 1, 70, 140], 7, 0..2);
    mask.values[140..280].fill(1.0);
    let bias = Some(Array::normal(&[1, 2, 70, 140], 8, format(case.dtype)));
    let reference =
        Reference { scale: Some(-0.4), softcap: Some(3.0), masks: vec![mask], bias, ..causal() };
    case.check(reference.clone(), None);
    if on_cuda() {
        Case { dimensions: [128, 128], ..case }.check(reference, None);
    }
}

#[test]
fn a_finite_masked_score_spreads_a_hidden_row_evenly_unless_the_softmax_is_quiet() {
    let masks = vec![
        Array::from_fn(&[2, 1, 1, 150], |at| f64::from(at[0] == 1 || at[3] > 99)),
        Array::integers(&[1, 1, 150, 150], 7, 0..2),
    ];
    for (quiet, masked_score) in [(false, -1e4), (false, -1e30), (true, -1e4)] {
        USUAL.check(
            Reference {
                masks: masks.clone(),
                masked_score: Some(masked_score),
                quiet,
                ..Default::default()
            },
            None,
        );
    }
}

/// A mask of `[batch, heads]` matrices, from a score's batch, head, query and key.
fn mask(matrices: [usize; 2], lengths: [usize; 2], hides: fn([usize; 4]) -> bool) -> Array {
    Array::from_fn(&[matrices, lengths].concat(), |at| hides(at.try_into().unwrap()).into())
}

#[test]
fn masks_that_empty_whole_blocks() {
    let (lengths, heads) = ([390, 420], [4, 2]);
    let window = mask([1, 1], lengths, |[.., query, key]| key + 70 < query);
    let padding = mask([2, 1], [1, 420], |[batch, .., key]| key >= [100, 300][batch]);
    let documents = mask([2, 1], lengths, |[batch, _, query, key]| {
        query / (130 + 126 * batch) != key / (130 + 126 * batch)
    });
    // The heads of a group skip different blocks, some of them in the middle.
    let holes = mask([1, 4], lengths, |[_, head, _, key]| key / 128 == head);
    let all = [(vec![window.clone()], true), (vec![documents], false), (vec![holes], false)];
    let dimensions: &[_] = if on_cuda() { &[32, 128, 256] } else { &[32] };
    for (masks, causal) in all.into_iter().chain([(vec![window, padding], false)]) {
        for (&dimension, masked_score) in dimensions.iter().zip([None, Some(-1e4), None]) {
            let reference =
                Reference { masks: masks.clone(), causal, masked_score, ..Default::default() };
            Case { lengths, heads, dimensions: [dimension; 2], ..USUAL }.check(reference, None);
        }
    }
}

/// On Hopper these store their scores' gradients.
#[test]
fn wide_heads_whose_queries_are_ragged_or_see_nothing() {
    let batch = if on_cuda() { 3 } else { 1 };
    let case = Case { batch, heads: [2, 1], lengths: [140, 170], dimensions: [128, 64], ..USUAL };
    let masks = vec![mask([1, 2], case.lengths, |[_, head, query, _]| query / 128 == head)];
    case.check(Reference { masks, ..Default::default() }, None);
    case.check(causal(), None);
}

#[test]
fn a_skipped_block_is_never_read() {
    let case = Case { batch: 1, lengths: [384; 2], ..USUAL };
    let [q, k, v, gradient] = &case.arrays();
    let masks = vec![mask([1, 1], [1, 384], |[.., key]| key / 128 == 1)];
    let reference = Reference { masks, masked_score: Some(-1e4), ..Default::default() };
    let spoilt = Array::from_fn(&v.shape, |at| if at[2] / 128 == 1 { f64::NAN } else { v.at(at) });
    for engine in engines() {
        let [whole, with_hole] = [v, &spoilt].map(|v| {
            run(&case.problem([q, k, v], &reference), engine, &upload(gradient, case.dtype))
        });
        assert_eq!(whole[..2], with_hole[..2], "{engine:?}");
    }
}

#[test]
fn what_still_weighs_is_not_skipped() {
    let case = Case { batch: 1, lengths: [260, 390], dtype: Dtype::Bf16, ..USUAL };
    let future = mask([1, 1], case.lengths, |[.., query, key]| key > query);
    let blind = mask([1, 1], case.lengths, |[.., query, key]| key > query || query == 140);
    let additive = |mask: &Array| Some(mask.map(|x| x * -16384.0));
    // Every score is near the threshold of what is hidden, and some are past it.
    let sunk = Array::from_fn(&[1, 1, 1, 390], |at| if at[3] < 128 { -9984.0 } else { -10048.0 });
    let usual = Reference::default;
    for reference in [
        Reference { masks: vec![future.clone()], masked_score: Some(-1.0), ..usual() },
        Reference { masks: vec![blind.clone()], masked_score: Some(-1e9), ..usual() },
        Reference { masks: vec![blind.clone()], masked_score: Some(f32::MIN.into()), ..usual() },
        Reference { bias: additive(&future), ..usual() },
        Reference { bias: additive(&blind), ..usual() },
        Reference { bias: Some(sunk), scale: Some(8.0), ..usual() },
    ] {
        case.check(reference, None);
    }
}

#[test]
fn a_few_queries_split_their_keys() {
    for (batch, heads, lengths) in
        [(1, [6, 2], [1, 700]), (2, [2, 2], [1, 129]), (1, [4, 1], [5, 400]), (70, [4, 2], [1, 40])]
    {
        let case = Case { batch, heads, lengths, dimensions: [64, 39], ..USUAL };
        case.check(causal(), None);
        // Some parts are left with no keys.
        let masks = vec![mask([batch, 1], [1, lengths[1]], |[.., key]| (30..600).contains(&key))];
        case.check(Reference { masks: masks.clone(), quiet: true, ..causal() }, None);
        let bias = Some(Array::normal(&[1, heads[0], 1, lengths[1]], 8, format(case.dtype)));
        case.check(Reference { masks, bias, ..causal() }, None);
    }
}

#[test]
fn all_passes_drop_the_same_weights() {
    let case = Case { lengths: [150, 32], ..USUAL };
    let dropout =
        |seed| Dropout { probability: 0.25, seed: upload(&Array::full(&[1], seed), Dtype::F32) };
    // With equal scores and the identity as values, the output shows each weight.
    let [q, k, v, _] = &case.arrays();
    let inputs =
        [q.map(|_| 0.0), k.clone(), Array::from_fn(&v.shape, |at| f64::from(at[2] == at[3]))];
    let factors = |seed| {
        let mut problem = case.problem(inputs.each_ref(), &Reference::default());
        problem.dropout = Some(dropout(seed));
        download(&problem.forward(&client(), Engine::best(&client())).unwrap().output)
            .map(|x| f64::from(x > 0.0) / 0.75)
    };
    let mean = |x: Array| x.values.iter().sum::<f64>() / x.values.len() as f64;
    let (first, second) = (factors(1.0), factors(2.0));
    let independent = [
        first.clone(),
        &first * second,
        &first * first.select(0, &[1, 0]),
        &first * first.select(1, &[1, 0]),
    ];
    assert!(independent.into_iter().all(|product| (mean(product) - 1.0).abs() < 0.03));
    let kept = dropout(1.0).kept(&client(), &first.shape, Dtype::F16);
    assert_eq!(download(&kept).map(|x| x / 0.75), first);
    case.check(Reference { dropout: Some(first), ..Default::default() }, Some(dropout(1.0)));
}

#[test]
fn a_query_has_the_same_bits_alone_and_on_every_run() {
    let [q, k, v, gradient] = &USUAL.arrays();
    for engine in engines() {
        let whole =
            || run(&USUAL.problem([q, k, v], &causal()), engine, &upload(gradient, USUAL.dtype));
        let results = whole();
        assert_eq!(results, whole());
        for position in [0, 77, 140] {
            let past = [
                q.narrow(2, position, 1),
                k.narrow(2, 0, position + 1),
                v.narrow(2, 0, position + 1),
            ];
            let alone =
                USUAL.problem(past.each_ref(), &causal()).forward(&client(), engine).unwrap();
            assert_eq!(download(&alone.output), results[0].narrow(2, position, 1), "{engine:?}");
        }
        let future = mask([1, 1], USUAL.lengths, |[.., query, key]| key > query);
        let bias = Some(future.map(|x| if x == 0.0 { 0.0 } else { f64::NEG_INFINITY }));
        for reference in [
            Reference { masks: vec![future], masked_score: Some(-1e4), ..Default::default() },
            Reference { bias, ..Default::default() },
        ] {
            let masked = USUAL.problem([q, k, v], &reference).forward(&client(), engine).unwrap();
            assert_eq!(download(&masked.output), results[0], "{engine:?}");
        }
    }
}

#[test]
fn no_keys_give_zeros_and_wrong_shapes_are_refused() {
    let view = |shape: [usize; 4]| upload(&Array::full(&shape, 1.0), Dtype::Bf16);
    let problem = |k| Attention::new([view([1, 4, 3, 8]), view(k), view(k)]);
    let results = run(&problem([1, 4, 0, 8]), Engine::Portable, &view([1, 4, 3, 8]));
    assert_eq!(results[..2], [Array::full(&[1, 4, 3, 8], 0.0), Array::full(&[1, 4, 3, 8], 0.0)]);
    let refusal = problem([1, 3, 5, 8]).forward(&client(), Engine::Portable).unwrap_err();
    assert!(refusal.to_string().contains("H a multiple of Hk, not [1, 4, 3, 8], [1, 3, 5, 8]"));
}

#[test]
#[ignore = "it needs a card"]
fn heads_that_go_in_several_chunks_have_the_bits_that_they_have_alone() {
    let (client, engine) = (client(), Engine::best(&client()));
    let [q, k, v, gradient] = [(10, 1), (5, 2), (5, 3), (10, 4)].map(|(heads, seed)| {
        bf16_kernels::normal(&client, &[7, heads, 2048, 128], Dtype::Bf16, seed)
    });
    let of_batches = |first, count| {
        let part = |x: &View| x.clone().narrow(0, first, count);
        let mut problem = Attention::new([&q, &k, &v].map(part));
        problem.causal = true;
        let (forward, into) =
            (problem.forward(&client, engine).unwrap(), problem.empty_gradients(&client));
        problem.backward(&client, engine, &forward, &part(&gradient), &into, false).unwrap();
        into
    };
    let all = of_batches(0, 7);
    for batch in [0, 3, 6] {
        for (all, alone) in all.iter().zip(of_batches(batch, 1)) {
            assert!(
                download(&all.clone().narrow(0, batch, 1)) == download(&alone),
                "batch {batch}"
            );
        }
    }
}
