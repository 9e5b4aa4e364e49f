//! How a workload is timed. Its twin does the same.

use std::time::Instant;

use backend_parity::timing::Time;
use burn::tensor::Device;

use super::job::Steps;

const WARM_UP: usize = 4;

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub time: Time,
    pub first_seconds: f64,
    /// Of the first step and of the last.
    pub losses: [f32; 2],
    /// The pool's size, which is no less than the most that was in use.
    pub reserved_gib: f64,
    pub parameters: usize,
}

impl Steps<'_> {
    /// The casts in one more step.
    pub fn casts(&mut self) -> u64 {
        let before = bf16_burn::report().casts;
        (self.step)();
        bf16_burn::report().casts - before
    }

    pub fn time(&mut self, device: &Device) -> Timing {
        let one = |_| {
            let (start, loss) = (Instant::now(), (self.step)());
            device.sync().unwrap();
            (start.elapsed().as_secs_f64() * 1e3, loss)
        };
        let (mut ms, losses): (Vec<_>, Vec<_>) = (0..WARM_UP + self.count).map(one).unzip();
        log::info!("each step, in ms: {ms:.2?}");
        ms[WARM_UP..].sort_by(f64::total_cmp);
        Timing {
            time: Time { best: ms[WARM_UP], median: ms[WARM_UP + self.count / 2] },
            first_seconds: ms[0] / 1e3,
            losses: [losses[0], losses[losses.len() - 1]],
            reserved_gib: device.memory_pool_usage().unwrap().bytes_reserved as f64 / 2f64.powi(30),
            parameters: self.parameters,
        }
    }
}
