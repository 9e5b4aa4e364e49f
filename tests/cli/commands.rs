use crate::support::*;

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
    assert!(made.contains("Resuming after step"), "{made}");
    let tunings = made.rsplit("autotune: ").next().unwrap().split(' ').next().unwrap();
    let all_cached = format!("{tunings} problems ({tunings} from the cache), 0 failures");
    for expected in
        ["in f16 on ", "with f32 tensors", "0 fallbacks", "  cmma ", "CmmaGemm", &all_cached]
    {
        assert!(printed.contains(expected), "no {expected:?} in {printed}");
    }

    std::fs::write(user.path().join("text"), "not a bundle").unwrap();
    for (file, why) in [("text", "cannot use the bundle text"), ("absent", "No such file")] {
        let message = refusal(&mut bf16(&user, &format!("train {job} --bundle {file}")));
        assert!(message.contains(why), "{message}");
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
    std::fs::write(folder.path().join("long"), [b'a'; 99]).unwrap();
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
        ("train --mode half", "choose --device cuda or vulkan"),
        ("train --mode mixed --autocast", "cannot be used with"),
        ("train --device cuda", "choose another device"),
        ("train --device vulkan", "install a Vulkan driver"),
        ("train --checkpoint absent/run", "a folder that exists"),
        ("train --plot .", ". is a folder: name a file in it"),
        (&format!("train --checkpoint {}", "n".repeat(240)), "try a shorter name"),
        ("train --checkpoint new/", "new/ is a folder: name a file in it"),
        ("train --plot x.png", "--plot draws only SVG: name it x.svg"),
        ("train --metrics run --checkpoint ./run", "is named twice"),
        ("train long --metrics ./long", "is named twice"),
        ("train --checkpoint long", "it is no checkpoint: name another file"),
        ("precompile long --out long", "is named twice"),
        ("precompile --out absent/job", "a folder that exists"),
        ("precompile --out job", "no kernels to compile"),
        ("tune", "<SHAPES>"),
        ("tune 4x4", "MxKxN"),
        ("tune 99999x99999x1", "limited to 2^32"),
        ("tune 4x4x4", "--device vulkan"),
        ("tune 4x4x4 --kernel best", "choose from wgmma"),
    ];
    for (arguments, way_out) in mistakes {
        let message = refusal(bf16(&folder, arguments).env("VK_DRIVER_FILES", "absent"));
        assert!(message.contains(way_out), "{arguments}: {message}");
    }
    assert_eq!(std::fs::read(folder.path().join("long")).unwrap(), [b'a'; 99]);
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
            ["cmma won", "plain not tried", "wgmma-128x256 does not apply no TMA", "13 no TMA"]
                .into_iter()
                .all(has_row),
            "{printed}"
        );
    }
    let json: serde_json::Value =
        serde_json::from_str(&printed(&mut bf16(&folder, "tune --cached --json"))).unwrap();
    assert_eq!(json["tunings"][0]["problem"], "f16 NN up to 128x64x64");
}

#[test]
fn doctor_passes_a_sound_machine_and_gives_the_remedy_for_each_problem() {
    let folder = folder();
    let sound = printed(&mut bf16(&folder, "doctor --device vulkan"));
    let topics: Vec<_> = sound.lines().filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(topics, ["bf16", "patches", "cache", "card", "dtypes", "ceilings", "self-test"]);
    assert!(sound.contains("self-test  passed"), "{sound}");

    let output = bf16(&folder, "doctor").env("CUDA_PATH", "absent").output().unwrap();
    let findings = String::from_utf8(output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(1));
    for expected in ["driver     PROBLEM: ", "headers    PROBLEM: ", "set CUDA_PATH"] {
        assert!(findings.contains(expected), "{findings}");
    }
}
