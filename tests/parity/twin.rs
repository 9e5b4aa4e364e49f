//! PyTorch, in a process that runs `benches/torch_twin.py serve`.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde::de::DeserializeOwned;
use serde_json::Value;
use tempfile::TempDir;

const NEEDS: &str = "this peer needs python3, with PyTorch for CUDA";

/// The scripts travel in the binary, so that the gates run on a machine with no checkout.
macro_rules! scripts {
    ($($path:literal)*) => {
        [$(($path, include_str!(concat!("../../benches/", $path)))),*]
    };
}

const SCRIPTS: [(&str, &str); 17] = scripts! {
    "torch_twin.py" "workloads/__init__.py" "workloads/blocks.py" "workloads/convnets.py"
    "workloads/decoders.py" "workloads/diffusion.py" "workloads/encoders.py" "workloads/experts.py"
    "workloads/generation.py" "workloads/gpt.py" "workloads/gradients.py" "workloads/measure.py"
    "workloads/small.py" "workloads/speedups.py" "workloads/tokens.py" "workloads/training.py"
    "workloads/vision.py"
};

pub struct Twin {
    python: Child,
    answers: RefCell<BufReader<ChildStdout>>,
    /// torch.compile reads the source of what it compiles, so it must be in files.
    _folder: TempDir,
}

impl Twin {
    pub fn start() -> Self {
        let folder = TempDir::new().unwrap();
        std::fs::create_dir(folder.path().join("workloads")).unwrap();
        for (path, source) in SCRIPTS {
            std::fs::write(folder.path().join(path), source).unwrap();
        }
        let mut python = Command::new("python3");
        python
            .arg(folder.path().join(SCRIPTS[0].0))
            .arg("serve")
            .args((!crate::support::on_cuda()).then_some("--tiny"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut python = python.spawn().expect(NEEDS);
        let answers = BufReader::new(python.stdout.take().unwrap()).into();
        Self { python, answers, _folder: folder }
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
