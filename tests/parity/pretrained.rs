//! The gpt2 example: its model, on a random checkpoint that `transformers` wrote, and its inputs.

#[path = "../../crates/backend-parity/examples/gpt2/model.rs"]
mod model;

#[path = "../../crates/backend-parity/examples/common/hub.rs"]
#[expect(dead_code, reason = "no test asks the hub")]
mod hub;

#[path = "../../crates/backend-parity/examples/gpt2/text.rs"]
mod text;

use std::io::{BufRead, BufReader, Write};

use bf16_reference::process::{again, log_of, role};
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

#[test]
fn a_tokenizer_that_was_saved_with_truncation_and_padding_takes_the_whole_text() {
    let folder = tempfile::tempdir().unwrap();
    let [tokenizer, corpus] = ["tokenizer.json", "text"].map(|name| folder.path().join(name));
    let saved = serde_json::json!({
        "truncation": {"max_length": 4, "strategy": "LongestFirst", "stride": 0},
        "padding": {"strategy": {"Fixed": 64}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "?"},
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": {"?": 0, "a": 1, "b": 2}, "unk_token": "?"},
    });
    std::fs::write(&tokenizer, saved.to_string()).unwrap();
    std::fs::write(&corpus, "a b ".repeat(5)).unwrap();
    let tokens = text::tokenize(&text::read(&corpus).unwrap(), &tokenizer).unwrap();
    assert_eq!(tokens, [1, 2].repeat(5));
}

#[test]
fn a_download_goes_through_the_proxy() {
    if let Some(url) = role() {
        let folder = tempfile::tempdir().unwrap();
        return assert!(hub::keep(&url, folder.path(), "file").is_err());
    }
    let [proxy, mirror] = [(); 2].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let [proxy_address, mirror_address] = [&proxy, &mirror].map(|at| at.local_addr().unwrap());
    // A direct connection then fails at once.
    drop(mirror);
    let (sender, requests) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let (mut connection, _) = proxy.accept().unwrap();
        sender.send(BufReader::new(&connection).lines().next().unwrap().unwrap()).unwrap();
        connection.write_all(b"HTTP/1.1 403 Forbidden\r\n\r\n").unwrap();
    });
    let mut child = again(&format!("https://{mirror_address}/file"));
    child.env_remove("ALL_PROXY").env_remove("all_proxy");
    log_of(child.env("HTTPS_PROXY", format!("http://{proxy_address}")).spawn().unwrap());
    assert_eq!(requests.try_recv().unwrap(), format!("CONNECT {mirror_address} HTTP/1.1"));
}
