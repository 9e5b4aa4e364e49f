//! How the sides of a comparison are timed. `benches/torch_twin.py` does the same.

use std::time::Instant;

use burn::tensor::Device;

pub const ITERATIONS: usize = 10;
const TURNS: usize = 3;

/// Runs a batch of [`ITERATIONS`], and returns the milliseconds of one.
pub type Side<'a> = &'a dyn Fn() -> f64;

/// Times a `batch` of [`ITERATIONS`] from an idle device to an idle device.
pub fn drained(device: &Device, batch: impl FnOnce()) -> f64 {
    device.sync().unwrap();
    let start = Instant::now();
    batch();
    device.sync().unwrap();
    start.elapsed().as_secs_f64() * 1e3 / ITERATIONS as f64
}

/// A side that needs no set-up.
pub fn repeated<T>(device: &Device, run: impl Fn() -> T) -> impl Fn() -> f64 {
    move || drained(device, || (0..ITERATIONS).for_each(|_| drop(run())))
}

/// The same for work that waits until it is needed, and would otherwise never run.
pub fn flushed<T>(device: &Device, run: impl Fn() -> T) -> impl Fn() -> f64 {
    repeated(device, move || (run(), device.flush().unwrap()))
}

/// Of one iteration, in milliseconds.
#[derive(Clone, Copy, Debug)]
pub struct Time {
    pub best: f64,
    pub median: f64,
}

/// The sides take turns, as a card slows while it warms. A turn's first batch is off the clock: it
/// compiles, tunes, and takes the card over from the other side's process.
pub fn time<const N: usize>(sides: [Side; N]) -> [Time; N] {
    let turns = [(); TURNS].map(|()| {
        sides.map(|side| {
            side();
            side()
        })
    });
    std::array::from_fn(|side| {
        let mut times = turns.map(|turn| turn[side]);
        times.sort_by(f64::total_cmp);
        Time { best: times[0], median: times[TURNS / 2] }
    })
}
