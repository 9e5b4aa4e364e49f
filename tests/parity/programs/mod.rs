//! Programs that nobody chose, against Burn's CPU backend. `BF16_SEEDS=START..END` picks others.

mod generator;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use self::generator::{Program, Reading};
use crate::support::*;

/// Runs `check` on each seed, on several threads at once, and fails with all that it reports.
fn for_seeds(count: u64, threads: usize, check: impl Fn(u64) -> Result<(), String> + Sync) {
    let std::ops::Range { start, end } = seeds(0..count);
    let next = AtomicU64::new(start);
    let work = || -> Vec<_> {
        let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|&seed| seed < end);
        let failure = |seed| {
            bf16_engine::caught(|| check(seed))
                .flatten()
                .err()
                .map(|why| format!("seed {seed}: {why}"))
        };
        seeds.filter_map(failure).collect()
    };
    let failures: Vec<_> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    assert!(failures.is_empty(), "{} programs failed:\n{}", failures.len(), failures.join("\n"));
    println!("{} programs passed", end - start);
}

/// The errors that are allowed in values and in gradients, as shares of their bounds.
type Allowance = [f64; 2];

const IN_F32: f64 = 2e-4;

/// A `group` of seeds has one plan, and so shares most kernels. Every third plan is in the half type,
/// where an error must be larger to show.
fn matches_the_cpu(seed: u64, group: u64) -> Result<(), String> {
    let (dtype, error) = match seed / group % 3 {
        0 => (half(), 16.0 * format(half()).ulp(1.0)),
        _ => (DType::F32, IN_F32),
    };
    let program =
        |device: &Device, own| Program::new([seed / group, seed], device, own, dtype != DType::F32);
    compare(program(&device(), dtype), program(&Device::flex().autodiff(), DType::F32), [error; 2])
}

/// A third of the plans has no product, and a third only those that round no value.
fn matches_the_cpu_under_mixed(seed: u64, group: u64) -> Result<(), String> {
    let (kind, in_half) = (seed / group % 3, 16.0 * Format::Bf16.ulp(1.0));
    let [ours, reference] = [device(), Device::flex().autodiff()].map(|device| {
        let program = Program::new([seed / group, seed], &device, DType::F32, kind == 2);
        if kind == 0 { program } else { program.with_detours() }
    });
    compare(ours, reference, [[IN_F32; 2], [IN_F32, in_half], [in_half; 2]][kind as usize])
}

fn compare(mut program: Program, mut reference: Program, errors: Allowance) -> Result<(), String> {
    let (expected, actual) = (reference.run(|_| ()), program.run(|_| ()));
    let gradients = expected.iter().filter(|reading| reading.bound.is_none());
    let steepest = gradients
        .flat_map(|reading| &reading.values.values)
        .fold(1.0, |most: f64, x| most.max(x.abs()));
    for (index, (actual, Reading { values, bound, is_exact })) in
        actual.iter().zip(&expected).enumerate()
    {
        let allowed = if *is_exact {
            0.0
        } else {
            bound.map_or(errors[1] * 4.0 * steepest, |bound| errors[0] * bound)
        };
        let is_near = |(a, b): &(&f64, &f64)| (*a - *b).abs() <= allowed;
        let miss = actual.values.values.iter().zip(&values.values).find(|pair| !is_near(pair));
        if miss.is_some() || actual.values.shape != values.shape {
            let what = if bound.is_some() { "value" } else { "gradient" };
            return Err(format!("{what} {index} has {miss:?}, after {:?}", program.trace));
        }
    }
    Ok(())
}

#[test]
fn random_programs_match_the_cpu() {
    for_seeds(300, 2, |seed| matches_the_cpu(seed, 3));
}

#[test]
#[ignore = "it compiles kernels for an hour of one core"]
fn many_random_programs_match_the_cpu() {
    for_seeds(20_000, 4, |seed| matches_the_cpu(seed, 80));
}

#[test]
fn random_programs_match_the_cpu_under_mixed() {
    under_mixed(|_| for_seeds(180, 2, |seed| matches_the_cpu_under_mixed(seed, 3)));
}

#[test]
#[ignore = "it compiles kernels for an hour of one core"]
fn many_random_programs_match_the_cpu_under_mixed() {
    under_mixed(|_| for_seeds(20_000, 4, |seed| matches_the_cpu_under_mixed(seed, 80)));
}

/// The second run stores every result, while another thread cuts its backward pass into pieces.
fn has_the_same_bits_unfused(device: &Device, program: impl Fn() -> Program) -> Result<(), String> {
    let (fused, mut unfused) = (program().run(|_| ()), program());
    let (is_done, mut held) = (AtomicBool::new(false), Vec::new());
    let readings = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                device.flush().unwrap();
                std::thread::yield_now();
            }
        });
        let readings = bf16_engine::caught(|| {
            unfused.run(|result| {
                held.push(result.clone());
                device.flush().unwrap();
            })
        });
        is_done.store(true, Ordering::Relaxed);
        readings
    })?;
    let bits =
        |reading: &Reading| Vec::from_iter(reading.values.values.iter().map(|x| x.to_bits()));
    match fused.iter().zip(&readings).position(|(a, b)| bits(a) != bits(b)) {
        Some(index) => Err(format!("reading {index} differs, after {:?}", unfused.trace)),
        None => Ok(()),
    }
}

#[test]
fn in_deterministic_mode_what_was_fused_changes_no_bit() {
    isolated(|| {
        let device = install(Options::default().deterministic(true).strict(true));
        for_seeds(if on_cuda() { 200 } else { 40 }, 1, |seed| {
            let dtype = if seed.is_multiple_of(3) { DType::F32 } else { half() };
            has_the_same_bits_unfused(&device, || {
                Program::new([seed; 2], &device, dtype, dtype != DType::F32)
            })
        });
    });
}

#[test]
fn nor_does_it_under_mixed() {
    isolated(|| {
        let device = install_mixed(Options::default().deterministic(true));
        for_seeds(if on_cuda() { 200 } else { 20 }, 1, |seed| {
            has_the_same_bits_unfused(&device, || {
                Program::new([seed; 2], &device, DType::F32, true).with_detours()
            })
        });
    });
}
