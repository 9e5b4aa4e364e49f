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
