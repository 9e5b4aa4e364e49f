//! The `bf16` program, as a user runs it.

use std::process::Command;

use tempfile::TempDir;

/// A folder to run in, with a cache of its own.
fn folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("cubecl.toml"), "[environment]\npath = \"local\"\n").unwrap();
    folder
}

/// With no CUDA card in sight, so that it does the same on every machine.
fn bf16(folder: &TempDir, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_bf16"));
    command
        .args(arguments.split(' '))
        .current_dir(folder)
        .env("CUDA_VISIBLE_DEVICES", "")
        .env("RUST_BACKTRACE", "1");
    command
}

#[track_caller]
fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn losses(printed: &str) -> Vec<f64> {
    let steps =
        printed.lines().filter(|line| line.starts_with("step ") && line.ends_with("tokens/s"));
    steps.map(|line| line.split_whitespace().nth(3).unwrap().parse().unwrap()).collect()
}

#[test]
fn with_no_gpu_it_trains_on_the_cpu_and_says_so() {
    let printed = printed(&mut bf16(&folder(), "train --steps 20 --batch 4 --sample 9"));
    let losses = losses(&printed);
    assert!(losses[0] > 5.3 && losses[losses.len() - 1] < 3.8, "{printed}");
    assert!(printed.contains("Sample:") && printed.contains("The kernels were not used"));
}

#[test]
fn on_vulkan_it_trains_on_our_kernels_and_a_bundle_spares_another_machine_the_tuning() {
    let (maker, user) = (folder(), folder());
    let job = "--device vulkan --dtype f16 --strict --batch 1 --sample 2";
    let made = printed(&mut bf16(&maker, &format!("precompile --out job.bundle {job}")));
    std::fs::copy(maker.path().join("job.bundle"), user.path().join("job.bundle")).unwrap();
    let printed =
        printed(&mut bf16(&user, &format!("train {job} --steps 8 --profile --bundle job.bundle")));
    let losses = losses(&printed);
    assert!(losses[7] < losses[0] - 0.5, "{printed}");
    let tunings = made.split("autotune: ").nth(1).unwrap().split(' ').next().unwrap();
    let all_cached = format!("{tunings} problems ({tunings} from the cache), 0 failures");
    for expected in ["in f16 on ", "0 fallbacks", "  cmma ", "CmmaGemm", &all_cached] {
        assert!(printed.contains(expected), "no {expected:?} in {printed}");
    }

    std::fs::write(user.path().join("text"), "not a bundle").unwrap();
    for (file, why) in [("text", "cannot use the bundle text"), ("absent", "No such file")] {
        let output = bf16(&user, &format!("train {job} --bundle {file}")).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && message.contains(why), "{message}");
    }
    assert_eq!(std::fs::read(user.path().join("text")).unwrap(), b"not a bundle");
}

#[test]
fn any_bytes_will_do() {
    let folder = folder();
    let text = "\u{feff}na\u{ef}ve\r\n\0\u{1b}[2J".repeat(20);
    let utf_16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.into_bytes(), utf_16, (0..65).map(|byte| 255 - byte).collect()] {
        std::fs::write(folder.path().join("t\u{e9}xt"), bytes).unwrap();
        let printed =
            printed(&mut bf16(&folder, "train t\u{e9}xt --steps 2 --batch 1 --sample 30"));
        assert!(losses(&printed).len() == 2 && !printed.contains(['\0', '\u{1b}']));
    }
}

#[test]
fn a_mistake_gets_one_message_with_the_way_out() {
    let folder = folder();
    std::fs::write(folder.path().join("empty"), "").unwrap();
    std::fs::write(folder.path().join("short"), [b'a'; 64]).unwrap();
    std::fs::File::create(folder.path().join("huge")).unwrap().set_len(5 << 30).unwrap();
    let mistakes = [
        ("train absent", "cannot read absent (name a text file"),
        ("train .", "cannot read . (name a text file"),
        ("train empty", "empty is empty: name a file"),
        ("train short", "needs at least 65: use a longer file"),
        ("train huge", "over 4 GiB: train on a part"),
        ("train --steps 0", "--steps"),
        ("train --learning-rate nan", "expected a positive number"),
        ("train --learning-rate 1e30 --steps 3 --batch 1", "lower --learning-rate"),
        ("train --fast", "--help"),
        ("train --strict", "choose --device cuda or vulkan"),
        ("train --device cuda", "choose another device"),
        ("train --device vulkan", "install a Vulkan driver"),
        ("precompile --out absent/job", "a folder that exists"),
        ("precompile --out job", "no kernels to compile"),
        ("tune", "<SHAPES>"),
        ("tune 4x4", "MxKxN"),
        ("tune 99999x99999x1", "limited to 2^32"),
        ("tune 4x4x4", "--device vulkan"),
        ("tune 4x4x4 --kernel best", "choose from wgmma"),
    ];
    for (arguments, way_out) in mistakes {
        let output = bf16(&folder, arguments).env("VK_DRIVER_FILES", "absent").output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(matches!(output.status.code(), Some(1 | 2)), "{arguments}: {message}");
        assert!(
            message.contains(way_out) && message.matches("error: ").count() == 1,
            "{arguments}: {message}"
        );
        assert!(
            !message.contains("panicked") && !message.contains("backtrace"),
            "{arguments}: {message}"
        );
    }
}

#[test]
fn tune_shows_every_candidate_and_the_cache_remembers_them() {
    let folder = folder();
    assert!(printed(&mut bf16(&folder, "tune --cached")).starts_with("autotune: 0 problems"));
    let tuned = printed(&mut bf16(&folder, "tune 100x64x48 --device vulkan --dtype f16"));
    let cached = printed(&mut bf16(&folder, "tune --cached"));
    for printed in [&tuned, &cached] {
        let has_row = |words: &str| {
            printed.lines().any(|line| {
                line.split_whitespace().collect::<Vec<_>>().join(" ").starts_with(words)
            })
        };
        assert!(
            ["cmma won", "plain not tried", "wgmma-128x256 does not apply no TMA", "9 no TMA"]
                .into_iter()
                .all(has_row),
            "{printed}"
        );
    }
    let json: serde_json::Value =
        serde_json::from_str(&printed(&mut bf16(&folder, "tune --cached --json"))).unwrap();
    assert_eq!(json["tunings"][0]["problem"], "f16 NN up to 128x64x64");
}
