//! PyTorch, in a process that runs `benches/torch_twin.py serve`.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde::de::DeserializeOwned;
use serde_json::Value;
use tempfile::NamedTempFile;

const NEEDS: &str = "this peer needs python3, with PyTorch for CUDA";

pub struct Twin {
    python: Child,
    answers: RefCell<BufReader<ChildStdout>>,
    /// torch.compile reads the source of what it compiles, so it must be a file.
    _script: NamedTempFile,
}

impl Twin {
    pub fn start() -> Self {
        let script = NamedTempFile::with_suffix(".py").unwrap();
        std::fs::write(&script, include_str!("../../benches/torch_twin.py")).unwrap();
        let mut python = Command::new("python3");
        python.arg(script.path()).arg("serve").stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut python = python.spawn().expect(NEEDS);
        let answers = BufReader::new(python.stdout.take().unwrap()).into();
        Self { python, answers, _script: script }
    }

    /// A `request` is the name of one of the script's functions, followed by its arguments.
    pub fn ask<T: DeserializeOwned>(&self, request: &Value) -> T {
        let mut requests = self.python.stdin.as_ref().unwrap();
        requests.write_all(format!("{request}\n").as_bytes()).expect(NEEDS);
        let mut answer = String::new();
        self.answers.borrow_mut().read_line(&mut answer).expect(NEEDS);
        serde_json::from_str(&answer).expect(NEEDS)
    }

    /// Times one of the script's single ops.
    pub fn side(&self, request: Value) -> impl Fn() -> f64 {
        move || self.ask(&request)
    }
}

impl Drop for Twin {
    /// The script ends with its input, and frees the card's memory.
    fn drop(&mut self) {
        let _ = self.python.wait();
    }
}
