//! Compiles the kernels for NVIDIA cards with no GPU, and fails on a spill, an indexed array, a
//! ptxas note or a missing tensor-core instruction. It cannot see a wrong descriptor or barrier.
//!
//! `BF16_OFFLINE=all` takes every combination of the GEMM's options on Hopper. Any other value
//! keeps only the launches whose name contains it.

mod card;
mod toolkit;
mod variants;

use std::path::{Path, PathBuf};

use card::Card;
use toolkit::Demands;

fn folder(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::create_dir_all(&folder).unwrap();
    folder
}

fn compiles_for(arch: u32) {
    let (card, folder) = (Card::new(arch), folder(&format!("sm_{arch}")));
    let choice = std::env::var("BF16_OFFLINE").unwrap_or_default();
    let (mut compiled, mut failures) = (0, Vec::new());
    let mut check = |launch: String, instruction: &str| {
        let sources = card.take_sources().enumerate();
        if choice != "all" && !launch.contains(&choice) {
            return;
        }
        for (index, (kernel, source)) in sources {
            let stem = folder.join(format!("{launch}-{index}"));
            let instruction = if index == 0 { instruction } else { "" };
            let demands = Demands { instruction, may_spill: launch.ends_with(variants::CROWDED) };
            match source.and_then(|source| toolkit::compile(&source, arch, demands, &stem)) {
                Ok(registers) => println!("sm_{arch} {launch}-{index}: {registers} registers"),
                Err(fault) => failures.push(format!("{} ({kernel}):\n{fault}", stem.display())),
            }
            compiled += 1;
        }
    };
    variants::gemm(&card.client, choice == "all" && arch == 90, &mut check);
    if arch >= 89 {
        variants::fp8(&card.client, &mut check);
    }
    // These differ only between cards that have clusters and those that do not.
    if [70, 80, 90].contains(&arch) {
        variants::rows(&card.client, &mut check);
        variants::elementwise(&card.client, &mut check);
    }
    if [75, 86, 90].contains(&arch) {
        variants::attention(&card.client, &mut check);
    }
    assert!(compiled > 0, "no launch is named like {choice:?}");
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
#[ignore = "CUDA 13 dropped this target, so `cargo xtask test` runs it with CUDA 12"]
fn sm_70() {
    assert_eq!(toolkit::major_version(), 12);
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
targets!(sm_75: 75, sm_80: 80, sm_86: 86, sm_89: 89, sm_90a: 90, sm_120: 120);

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
