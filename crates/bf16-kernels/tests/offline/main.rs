//! Compiles the kernels for NVIDIA cards with no GPU, and fails on a spill, an indexed array, a
//! ptxas note or a missing tensor-core instruction. It cannot see a wrong descriptor or barrier.
//!
//! `BF16_OFFLINE=all` takes every combination of the GEMM's options on Hopper. Any other value
//! keeps only the launches whose name contains it.

mod atomics;
#[expect(dead_code, reason = "only the engine's tests count launches")]
mod card;
mod epilogues;
mod expressions;
mod mixed;
mod sequences;
mod toolkit;
mod variants;
mod vision;

use std::path::{Path, PathBuf};

use card::{Card, TARGETS, Transpiled};
use cubecl::prelude::Client;
use toolkit::Demands;
use variants::Launched;

fn folder(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::create_dir_all(&folder).unwrap();
    folder
}

/// Compiles what `launch` launches on a card of `arch`, and returns the kernels' paths.
fn compile_all(arch: u32, processors: u32, launch: impl FnOnce(&Client, Launched)) -> Vec<String> {
    let (card, folder) = (Card::new(arch, processors), folder(&format!("sm_{arch}-{processors}")));
    let choice = choice();
    let (mut compiled, mut failures) = (Vec::new(), Vec::new());
    launch(&card.client, &mut |launch: String, instruction: &str| {
        let sources = card.take_sources().enumerate();
        if choice != "all" && !launch.contains(&choice) {
            return;
        }
        for (index, (kernel, transpiled)) in sources {
            let stem = folder.join(format!("{launch}-{index}"));
            let is_main = match launch.starts_with("attention") {
                true => kernel.contains("_attention::"),
                false => index == 0,
            };
            let instruction = if is_main { instruction } else { "" };
            let demands = Demands { instruction, may_spill: launch.ends_with(variants::CROWDED) };
            let compile = |transpiled: Transpiled| {
                fits_the_card(&transpiled, processors)?;
                toolkit::compile(&transpiled.source, arch, demands, &stem)
            };
            match transpiled.and_then(compile) {
                Ok(registers) => println!("sm_{arch} {launch}-{index}: {registers} registers"),
                Err(fault) => failures.push(format!("{} ({kernel}):\n{fault}", stem.display())),
            }
            compiled.push(kernel);
        }
    });
    assert!(!compiled.is_empty(), "no launch is named like {choice:?}");
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    compiled
}

fn choice() -> String {
    std::env::var("BF16_OFFLINE").unwrap_or_default()
}

fn fits_the_card(kernel: &Transpiled, processors: u32) -> Result<(), String> {
    let cluster = kernel.source.split_once("__cluster_dims__(").map(|(_, rest)| rest);
    let cubes = cluster.map_or(1, |rest| rest.split(',').next().unwrap().parse().unwrap());
    if cubes > processors / 2 {
        return Err(format!("a cluster of {cubes} cubes"));
    }
    // The GEMM's third map is its output. Every other is an input.
    let is_gemm = kernel.source.contains("hopper_gemm");
    let written: Vec<_> = kernel.maps.iter().map(|&position| kernel.written[position]).collect();
    match written.iter().enumerate().all(|(index, &written)| written == (is_gemm && index == 2)) {
        true => Ok(()),
        false => Err(format!("a failure would mark these maps: {written:?}")),
    }
}

fn compiles_for(arch: u32) {
    assert!(TARGETS.contains(&arch));
    let compiled = compile_all(arch, 132, |client, launched| {
        variants::gemm(client, choice() == "all" && arch == 90, launched);
        if arch >= 89 {
            variants::fp8(client, launched);
        }
        epilogues::products(client, launched);
        variants::rows(client, launched);
        variants::elementwise(client, launched);
        expressions::maps(client, launched);
        expressions::reductions(client, launched);
        mixed::rows(client, launched);
        mixed::others(client, launched);
        variants::attention(client, launched);
        sequences::grouped(client, arch, launched);
        sequences::recurrent(client, launched);
        sequences::copies(client, launched);
        vision::norms_and_pools(client, launched);
        vision::convolutions(client, choice() == "all" && arch == 90, launched);
    });
    let applies = |kernel: &str| match kernel {
        "hopper_gemm" | "hopper_attention" | "copy_last_steps" => arch == 90,
        "quantize" => arch >= 89,
        "mma_gemm" | "mma_attention" | "recurrent_pass" => arch >= 80,
        "portable_attention" => arch < 80,
        _ => true,
    };
    let is_compiled = |kernel| compiled.iter().any(|path| path.contains(&format!("::{kernel}::")));
    let missed =
        all_kernels().into_iter().filter(|name| applies(name) && !is_compiled(name.clone()));
    let missed: Vec<_> = missed.collect();
    assert!(missed.is_empty() || !choice().is_empty(), "no variant launches {missed:?}");
}

/// The name of every kernel in the crate's source.
fn all_kernels() -> Vec<String> {
    let files = walkdir::WalkDir::new(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).into_iter();
    let source: String =
        files.flat_map(|file| std::fs::read_to_string(file.unwrap().path())).collect();
    let name = |item: &str| Some(item.split_once("fn ")?.1.split(['<', '(']).next()?.into());
    let names: Vec<_> = source.split("#[cube(launch").skip(1).flat_map(name).collect();
    assert!(names.len() > 30, "{names:?}");
    names
}

#[test]
#[ignore = "CUDA 13 dropped this target, so `cargo xtask test` runs it with CUDA 12"]
fn sm_70() {
    assert_eq!(toolkit::nvrtc().version().unwrap().0, 12);
    compiles_for(70);
}

macro_rules! targets {
    ($($name:ident: $arch:literal),*) => {$(
        #[test]
        fn $name() {
            compiles_for($arch);
        }
    )*};
}
targets!(sm_75: 75, sm_80: 80, sm_86: 86, sm_89: 89, sm_90a: 90, sm_100: 100, sm_120: 120);

#[test]
fn a_slice_of_a_hopper_card_gets_clusters_that_fit_it() {
    compile_all(90, 8, variants::rows);
}

#[test]
fn the_targets_are_those_of_the_docs() {
    let rows = include_str!("../../../../docs/cards.md").lines();
    let listed = rows.filter_map(|row| row.split("| sm_").nth(1)?.split([' ', 'a']).next());
    let mut listed: Vec<u32> = listed.map(|number| number.parse().unwrap()).collect();
    listed.sort();
    assert_eq!(listed, TARGETS);
}

#[test]
fn the_check_refuses_a_spill_an_indexed_array_and_a_missing_instruction() {
    let compile = |body: &str, instruction| {
        let head = r#"extern "C" __global__ void __launch_bounds__(1024)"#;
        let source = format!("{head} control(volatile float* x, int i) {{ {body} }}");
        let demands = Demands { instruction, may_spill: false };
        toolkit::compile(&source, 90, demands, &folder("controls").join("control"))
    };
    assert!(compile("x[0] = i;", "st.volatile").is_ok());
    assert!(compile("x[0] = i;", "wgmma").unwrap_err().contains("no wgmma"));
    assert!(compile("x[0] = ;", "").unwrap_err().contains("error"));

    // A unit has 64 registers.
    let holding = |count: u32, then: &str| {
        let each = format!(r#"_Pragma("unroll") for (int j = 0; j < {count}; j++)"#);
        compile(&format!("float a[{count}]; {each} a[j] = x[j]; {each} x[j] = a[{then}];"), "")
    };
    assert!(holding(40, "j").is_ok());
    assert!(holding(8, "i").unwrap_err().contains("indexes a local array"));
    for count in [64, 100] {
        assert!(holding(count, "j").unwrap_err().contains("spill"), "{count}");
    }
}
