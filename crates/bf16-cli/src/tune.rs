//! `bf16 tune`.

use std::io::Write;

use anyhow::{Context, Result};
use bf16_autotune::gemm::{Field, launch};
use bf16_autotune::{Summary, Tuning};
use bf16_kernels::gemm::{Gemm, KTree};
use bf16_kernels::{Dtype, normal};

use crate::device::{DeviceKind, Half};

/// Elements of one operand or result.
const MOST_ELEMENTS: usize = 1 << 32;

#[derive(clap::Args)]
pub struct Arguments {
    /// Each as MxKxN, such as 4096x4096x4096.
    #[arg(value_parser = shape, required_unless_present = "cached")]
    shapes: Vec<[usize; 3]>,
    #[arg(long, value_enum, value_delimiter = ',', default_value = "bf16")]
    dtype: Vec<Half>,
    /// The products of a Linear layer: forward is nn, dX is nt and dW is tn.
    #[arg(long, value_delimiter = ',', default_value = "nn", value_parser = ["nn", "nt", "tn", "tt"])]
    layout: Vec<String>,
    #[arg(long, value_enum, default_value = "auto")]
    device: DeviceKind,
    /// Tries only this kernel, or this family of kernels.
    #[arg(long, value_name = "NAME")]
    kernel: Option<String>,
    /// Lets cuBLAS compete.
    #[arg(long)]
    cublas: bool,
    /// Tunes the K-tree kernels of deterministic mode.
    #[arg(long, conflicts_with = "cublas")]
    deterministic: bool,
    /// Shows what earlier runs decided, for Burn's tuners too, and tunes nothing.
    #[arg(long, conflicts_with_all = ["shapes", "kernel", "cublas", "deterministic"])]
    cached: bool,
    /// Prints one JSON object instead of tables.
    #[arg(long)]
    json: bool,
}

fn shape(text: &str) -> Result<[usize; 3], &'static str> {
    let sizes: Option<Vec<usize>> =
        text.split(['x', 'X']).map(|size| size.parse().ok().filter(|&size| size > 0)).collect();
    let [m, k, n] = sizes
        .and_then(|sizes| sizes.try_into().ok())
        .ok_or("expected three positive sizes as MxKxN, such as 4096x4096x4096")?;
    let fits = [(m, k), (k, n), (m, n)]
        .iter()
        .all(|&(rows, cols)| rows.saturating_mul(cols) <= MOST_ELEMENTS);
    fits.then_some([m, k, n]).ok_or("a matrix to tune on is limited to 2^32 elements")
}

pub fn run(arguments: Arguments) -> Result<()> {
    let mut out = std::io::stdout();
    let mut show = |heading: String, tuning: &Tuning, flops| {
        if arguments.json { Ok(()) } else { write_table(&mut out, &heading, tuning, flops) }
    };
    let summary = if arguments.cached {
        let tunings = bf16_autotune::stored();
        tunings.iter().try_for_each(|tuning| {
            show(format!("{} on {}", tuning.tuner, tuning.device), tuning, None)
        })?;
        Summary::of(tunings)
    } else {
        tune(&arguments, show)?;
        bf16_autotune::summary()
    };
    match arguments.json {
        true => writeln!(out, "{}", serde_json::to_string(&summary)?)?,
        false => writeln!(out, "{summary}")?,
    }
    Ok(())
}

fn tune(
    arguments: &Arguments,
    mut show: impl FnMut(String, &Tuning, Option<f64>) -> std::io::Result<()>,
) -> Result<()> {
    let field = Field::default().with_cublas(arguments.cublas);
    let field = arguments.kernel.as_ref().map_or(Ok(field), |name| field.only(name))?;
    let client = arguments
        .device
        .open(true)?
        .context("the CPU has no kernels of ours to tune: use a CUDA card, or --device vulkan")?
        .client();
    for &[m, k, n] in &arguments.shapes {
        for (half, layout) in arguments
            .dtype
            .iter()
            .flat_map(|half| arguments.layout.iter().map(move |layout| (half, layout)))
        {
            let dtype = if *half == Half::Bf16 { Dtype::Bf16 } else { Dtype::F16 };
            let operand = |rows, cols, transposed: bool| match transposed {
                true => normal(&client, &[cols, rows], dtype, 1).transposed(),
                false => normal(&client, &[rows, cols], dtype, 2),
            };
            let gemm = Gemm::new(
                operand(m, k, layout.starts_with('t')),
                operand(k, n, layout.ends_with('t')),
            )?;
            let gemm =
                if arguments.deterministic { gemm.with_tree(KTree::coarse(8)?) } else { gemm };
            let (heading, before) =
                (format!("{m}x{k}x{n} {layout}"), bf16_autotune::summary().tunings.len());
            let (_, winner) = launch(&client, &gemm, field)
                .with_context(|| format!("no chosen kernel can compute {heading}"))?;
            match bf16_autotune::summary().tunings[before..].last() {
                // A cached time may be that of another shape of the class.
                Some(tuning) => show(
                    heading,
                    tuning,
                    (!tuning.cached).then_some(2.0 * m as f64 * k as f64 * n as f64),
                )?,
                None => {
                    log::warn!("{heading} is in the class of an earlier shape, which {winner} won")
                }
            }
        }
    }
    Ok(())
}

fn write_table(
    out: &mut impl Write,
    heading: &str,
    tuning: &Tuning,
    flops: Option<f64>,
) -> std::io::Result<()> {
    writeln!(
        out,
        "{heading}: {}{}",
        tuning.problem,
        if tuning.cached { " (from the cache)" } else { "" }
    )?;
    writeln!(out, "  {:<28} {:<17} {:>9} {:>8}  reason", "candidate", "outcome", "ms", "TFLOP/s")?;
    for trial in &tuning.trials {
        let ms = trial.ms.map_or(String::new(), |ms| format!("{ms:.4}"));
        let rate = trial
            .ms
            .zip(flops)
            .map_or(String::new(), |(ms, flops)| format!("{:.1}", flops / ms / 1e9));
        let line = format!(
            "  {:<28} {:<17} {ms:>9} {rate:>8}  {}",
            trial.candidate,
            trial.outcome,
            trial.reason.as_deref().unwrap_or_default()
        );
        writeln!(out, "{}", line.trim_end())?;
    }
    writeln!(out)
}
