//! Where every tensor is half, counts the integers that become floats which cannot hold them.
//!
//! Only the device knows a tensor's values, so the warning comes when the program next waits for it.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use burn::backend::{DispatchDevice, DispatchTensor, TensorMetadata};
use burn::tensor::{DType, TensorData, bf16, f16};
use smallvec::smallvec;

use crate::autodiff::raw;
use crate::capture::is_capturing;
use crate::counters::counters;
use crate::installed::Installed;
use crate::launch::submit;
use crate::types::element;

/// Asking the device costs a wait, so after this many waits only one in so many asks.
const WAITS_PER_QUESTION: u64 = 32;

static WARNING: Once = Once::new();
/// Whether a device has counted since one was last asked.
static HAS_NEWS: AtomicBool = AtomicBool::new(false);

/// Whether converting `from` to `to` can round, and `to` is the half type of all tensors on `device`.
fn may_round(from: DType, to: DType, device: &DispatchDevice) -> bool {
    let is_default = |installed: &Installed| {
        let options = &installed.options;
        !options.mixed && !options.autocast && to == options.dtype.into()
    };
    (from.is_int() || from.is_uint())
        && from.size() > 1
        && Installed::on(device).is_some_and(|installed| is_default(&installed))
}

/// Call it before `integers` are converted to `dtype`.
pub(crate) fn check(integers: &DispatchTensor, dtype: DType) {
    if integers.shape().num_elements() > 0 && may_round(integers.dtype(), dtype, &integers.device())
    {
        let half = element(dtype).expect("a half type");
        submit(
            "check_integers",
            smallvec![raw(integers.clone())],
            &[],
            move |engine, operands, _| {
                engine.count_rounded(operands[0], half);
            },
        );
        HAS_NEWS.store(true, Ordering::Relaxed);
    }
}

/// The same for `data` that is converted on the host.
pub(crate) fn check_upload(data: &TensorData, dtype: DType, device: &DispatchDevice) {
    if may_round(data.dtype(), dtype, device) {
        let rounded = |x| match dtype {
            DType::BF16 => bf16::from_f32(x).to_f32(),
            _ => f16::from_f32(x).to_f32(),
        };
        let count = data.iter::<f32>().filter(|&x| rounded(x) != x).count() as u64;
        counters().rounded_integers += count;
        warn_of(count);
    }
}

/// Call it when the program is about to wait for a device.
pub(crate) fn warn_if_any() {
    static WAITS: AtomicU64 = AtomicU64::new(0);
    if !HAS_NEWS.load(Ordering::Relaxed) || WARNING.is_completed() || is_capturing() {
        return;
    }
    let waits = WAITS.fetch_add(1, Ordering::Relaxed);
    if waits < WAITS_PER_QUESTION || waits.is_multiple_of(WAITS_PER_QUESTION) {
        HAS_NEWS.store(false, Ordering::Relaxed);
        Installed::all().iter().for_each(|installed| _ = rounded_on(installed));
    }
}

/// Waits for the device's count. One that cannot be read is 0, as its fault is reported elsewhere.
pub(crate) fn rounded_on(installed: &Installed) -> u64 {
    let tally = installed.state.queue.ask(|engine| engine.rounded_integers());
    let count = tally.read(&installed.client).unwrap_or(0);
    warn_of(count);
    count
}

fn warn_of(count: u64) {
    if count > 0 {
        WARNING.call_once(|| {
            log::warn!(
                "precision: integers became floats of a half type that cannot hold them, so positions or counts collide. Use bf16_burn::mixed, whose tensors are f32"
            )
        });
    }
}
