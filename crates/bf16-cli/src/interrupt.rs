//! Ctrl-C, SIGTERM and a terminal that closes, put off until the run is saved.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use signal_hook::consts::{SIGINT, SIGTERM};

/// What a shell reports for Ctrl-C.
pub const EXIT_CODE: u8 = 130;

/// The error of a run that was stopped, and is saved in this file.
#[derive(Debug)]
pub struct Interrupted(pub std::path::PathBuf);

impl std::error::Error for Interrupted {}

impl std::fmt::Display for Interrupted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "Interrupted. To go on, run the same command with --checkpoint {}",
            self.0.display()
        )
    }
}

/// While it lives, a signal only sets it. Another one, a second or so later, ends the process.
pub struct Interrupt {
    asked: Arc<AtomicBool>,
    next_is_fatal: Arc<AtomicBool>,
}

impl Interrupt {
    pub fn watch() -> std::io::Result<Self> {
        /// `timeout` signals both the process and its group, which must count as one request.
        const GRACE: Duration = Duration::from_millis(500);

        let watch = Self { asked: Arc::default(), next_is_fatal: Arc::default() };
        let (asked, next_is_fatal) = (watch.asked.clone(), watch.next_is_fatal.clone());
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register_conditional_default(signal, next_is_fatal.clone())?;
            signal_hook::flag::register(signal, asked.clone())?;
        }
        // A closing terminal and its shell may each send one, so a second is not fatal.
        #[cfg(unix)]
        if !ignores_hangups() {
            signal_hook::flag::register(signal_hook::consts::SIGHUP, asked.clone())?;
        }
        std::thread::spawn(move || {
            while !next_is_fatal.load(Ordering::SeqCst) {
                let was_asked = asked.load(Ordering::SeqCst);
                std::thread::sleep(GRACE);
                next_is_fatal.fetch_or(was_asked, Ordering::SeqCst);
            }
        });
        Ok(watch)
    }

    pub fn is_set(&self) -> bool {
        self.asked.load(Ordering::SeqCst)
    }
}

impl Drop for Interrupt {
    fn drop(&mut self) {
        // After a request, the process is about to end by itself.
        self.next_is_fatal.fetch_or(!self.is_set(), Ordering::SeqCst);
    }
}

/// Under `nohup`, the run must go on.
#[cfg(unix)]
fn ignores_hangups() -> bool {
    // SAFETY: all zeros is a valid action, and with no new one the call only reads the old.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}
