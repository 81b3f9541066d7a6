//! How long work that has released the interpreter gives way to Ctrl-C.

use std::time::{Duration, Instant};

use pyo3::prelude::*;

const BETWEEN_CHECKS: Duration = Duration::from_millis(100);

pub struct Interrupts<'a> {
    /// Signals reach only the main thread, so other threads ask `parallel.check_stop`.
    check_stop: Option<&'a Py<PyAny>>,
    checked: Instant,
}

impl<'a> Interrupts<'a> {
    pub fn new(check_stop: Option<&'a Py<PyAny>>) -> Self {
        Self {
            check_stop,
            checked: Instant::now(),
        }
    }

    /// Fails if the work should end. It is cheap enough to call at every step.
    pub fn check(&mut self) -> PyResult<()> {
        if self.checked.elapsed() < BETWEEN_CHECKS {
            return Ok(());
        }
        Python::attach(|py| {
            py.check_signals()?;
            self.check_stop.map(|check| check.call0(py)).transpose()
        })?;
        self.checked = Instant::now();
        Ok(())
    }
}
