//! Which of our ops ran for one test. The report's counts are those of all tests in the process.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex, Once};

use burn::tensor::StreamId;
use log::{LevelFilter, Log, Metadata, Record};

/// By the stream that asked, which is the test's thread, and by the op's line in the log.
static COUNTS: LazyLock<Mutex<HashMap<(StreamId, String), u64>>> = LazyLock::new(Mutex::default);

/// The names of our kernels that any thread has had compiled.
static COMPILED: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Counting(env_logger::Logger);

impl Log for Counting {
    fn enabled(&self, metadata: &Metadata) -> bool {
        self.0.enabled(metadata)
    }

    fn log(&self, record: &Record) {
        if record.target() == "bf16_burn::counters" {
            let message = record.args().to_string();
            COMPILED.lock().unwrap().extend(message.strip_prefix("compile: ").map(String::from));
            *COUNTS.lock().unwrap().entry((StreamId::current(), message)).or_default() += 1;
        }
        self.0.log(record);
    }

    fn flush(&self) {}
}

pub fn install_logger() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        let filter = env_logger::Env::default().default_filter_or("warn");
        let logger = env_logger::Builder::from_env(filter).format_timestamp(None).build();
        log::set_max_level(logger.filter());
        log::set_boxed_logger(Box::new(Counting(logger))).unwrap();
    });
}

/// Runs `call`, which must launch our kernels for each of `ops`. A product waits, so another
/// test's thread could launch it and get the count. Ask for one only in a process of its own.
#[track_caller]
pub fn on_ours<T>(ops: &[&str], call: impl FnOnce() -> T) -> T {
    install_logger();
    log::set_max_level(log::max_level().max(LevelFilter::Debug));
    let counts = || -> Vec<_> {
        // It waits for this thread's queued work.
        bf16_burn::report();
        let counts = COUNTS.lock().unwrap();
        ops.iter()
            .map(|op| counts.get(&(StreamId::current(), format!("{op} ran"))).copied())
            .collect()
    };
    let (before, result, after) = (counts(), call(), counts());
    for (op, (before, after)) in ops.iter().zip(before.iter().zip(&after)) {
        assert!(after > before, "{op} did not run");
    }
    result
}

/// Our kernels that are compiled while `call` runs. It needs a process of its own.
pub fn compiled_by(call: impl FnOnce()) -> Vec<String> {
    install_logger();
    log::set_max_level(log::max_level().max(LevelFilter::Debug));
    let since_last = || {
        bf16_burn::report();
        std::mem::take(&mut *COMPILED.lock().unwrap())
    };
    (since_last(), call(), since_last()).2
}

#[test]
fn an_op_on_another_thread_does_not_count() {
    use crate::support::*;

    let relu = || download(burn::tensor::activation::relu(full([4], 1.0, half())));
    on_ours(&["relu"], relu);
    let message = panic_of(|| on_ours(&["relu"], || std::thread::spawn(relu).join().unwrap()));
    assert_eq!(message, "relu did not run");
}
