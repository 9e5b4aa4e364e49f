//! The gpt2 example's model, on a random checkpoint that `transformers` wrote.

#[path = "../../crates/backend-parity/examples/gpt2/model.rs"]
mod model;

use burn::store::{ModuleStore, SafetensorsStore};

use self::model::{Gpt2, Gpt2Config};
use crate::support::*;

const CONFIG: &str = include_str!("../records/random-gpt2/config.json");

#[derive(serde::Deserialize)]
struct Reference {
    tokens: Vec<i32>,
    logits: Vec<f64>,
    /// The largest error of `transformers` itself in bf16.
    bf16_error: f64,
}

#[test]
fn logits_agree_with_transformers_and_the_saved_file_holds_the_same_tensors() {
    let reference: Reference =
        serde_json::from_str(include_str!("../records/random-gpt2/logits.json")).unwrap();
    let (folder, config) =
        (tempfile::tempdir().unwrap(), Gpt2Config::parse(CONFIG.as_bytes()).unwrap());
    let [original, saved] = ["original", "saved"].map(|name| folder.path().join(name));
    std::fs::write(&original, include_bytes!("../records/random-gpt2/model.safetensors")).unwrap();

    for (device, allowed) in [(Device::flex(), 1e-5), (device(), 2.0 * reference.bf16_error)] {
        let model = Gpt2::load(&config, &original, &device).unwrap();
        let tokens = Tensor::<1, Int>::from_data(&reference.tokens[..], &device).unsqueeze();
        let logits = download(model.logits(tokens)).values;
        let misses =
            logits.iter().zip(&reference.logits).map(|(ours, theirs)| (ours - theirs).abs());
        let miss = misses.max_by(f64::total_cmp).unwrap();
        println!("the largest difference is {miss:.2e}, of {allowed:.2e} allowed");
        assert!(miss <= allowed && logits.len() == reference.logits.len());
    }

    let model = Gpt2::load(&config, &original, &device()).unwrap();
    model.save(&saved).unwrap();
    let names = |path| SafetensorsStore::from_file(path).keys().unwrap().join(" ");
    assert_eq!(names(&saved), names(&original).replace("transformer.", ""));
    let reloaded = Gpt2::load(&config, &saved, &Device::flex()).unwrap();
    assert_eq!(flattened(&reloaded, None), flattened(&model, None));
}

#[test]
fn another_architecture_is_refused() {
    let refusal = Gpt2Config::parse(CONFIG.replace("gelu_new", "relu").as_bytes()).err().unwrap();
    assert!(refusal.to_string().contains("try openai-community/gpt2"));
    assert_eq!(Gpt2Config::parse(CONFIG.as_bytes()).unwrap().n_positions, 16);
}
