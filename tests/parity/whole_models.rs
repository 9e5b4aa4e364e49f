//! The workloads' gradients at a small size. Their gates check all of them, on a CUDA card.

use crate::support::*;
use crate::workloads::{Size, Workload, named};

pub fn check_gradients(workload: &Workload, device: &Device) -> Result<(), String> {
    let mut errors = (workload.job)(Size::Small).errors(device);
    errors.sort_by(f64::total_cmp);
    let (median, worst) = (errors[errors.len() / 2], errors[errors.len() - 1]);
    let finding = format!(
        "{}: gradients are off by {median:.4} at the median, and {worst:.4} at worst",
        workload.name
    );
    println!("{finding}");
    let [usual, most] = workload.errors;
    (median <= usual && worst <= most).then_some(()).ok_or(finding)
}

#[test]
fn models_as_users_write_them_have_their_f32_gradients() {
    isolated(|| {
        for name in ["llama", "llama_manual", "decode_1", "lstm", "gru", "dqn"] {
            check_gradients(named(name), &device().inner()).unwrap();
        }
        check_gradients(named("lora_checkpoint"), &device().inner()).unwrap();
        // Any of Burn's ops that has a tuner would be among these.
        assert!(report().stock.is_empty(), "{}", report());
    });
}
