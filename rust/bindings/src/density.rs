//! Any density as one Python class.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use numpy::ndarray::Array2;
use numpy::{IntoPyArray, PyArray1, PyArray2, PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::interrupts::Interrupts;

/// A [`phenomolt_numerics::Density`] that may call Python, and so may raise.
pub trait FallibleDensity: Send + Sync + 'static {
    type Workspace: Send + 'static;

    fn dimension(&self) -> usize;

    fn workspace(&self) -> Self::Workspace;

    fn log_density(
        &self,
        position: &[f64],
        gradient: &mut [f64],
        workspace: &mut Self::Workspace,
    ) -> PyResult<f64>;
}

impl<D: phenomolt_numerics::Density> FallibleDensity for D {
    type Workspace = D::Workspace;

    fn dimension(&self) -> usize {
        D::dimension(self)
    }

    fn workspace(&self) -> D::Workspace {
        D::workspace(self)
    }

    fn log_density(
        &self,
        position: &[f64],
        gradient: &mut [f64],
        workspace: &mut D::Workspace,
    ) -> PyResult<f64> {
        Ok(D::log_density(self, position, gradient, workspace))
    }
}

/// A density with its type and its workspaces hidden.
pub trait SharedDensity: Send + Sync {
    fn dimension(&self) -> usize;

    /// Returns the log density and overwrites `gradient`. Whatever is not finite is impossible.
    fn evaluate(&self, position: &[f64], gradient: &mut [f64]) -> PyResult<f64>;
}

const SHELVES: usize = 16;

/// Idle workspaces, on cache lines of their own. A thread keeps to one shelf, so chains neither
/// wait for each other nor pass scratch memory between cores.
#[repr(align(128))]
struct Shelf<W>(Mutex<Vec<W>>);

fn own_shelf() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static SHELF: usize = THREADS.fetch_add(1, Ordering::Relaxed) % SHELVES);
    SHELF.with(|shelf| *shelf)
}

struct Pooled<D: FallibleDensity> {
    density: D,
    shelves: [Shelf<D::Workspace>; SHELVES],
}

impl<D: FallibleDensity> SharedDensity for Pooled<D> {
    fn dimension(&self) -> usize {
        self.density.dimension()
    }

    fn evaluate(&self, position: &[f64], gradient: &mut [f64]) -> PyResult<f64> {
        // A diverging trajectory overflows; neither models nor samplers need care for that.
        let is_finite = |entries: &[f64]| entries.iter().all(|entry| entry.is_finite());
        if is_finite(position) {
            let Shelf(shelf) = &self.shelves[own_shelf()];
            let idle = || shelf.lock().unwrap_or_else(PoisonError::into_inner);
            let reused = idle().pop();
            let mut workspace = reused.unwrap_or_else(|| self.density.workspace());
            let value = (self.density).log_density(position, gradient, &mut workspace)?;
            idle().push(workspace);
            if value.is_finite() && is_finite(gradient) {
                return Ok(value);
            }
        }
        gradient.fill(0.0);
        Ok(f64::NEG_INFINITY)
    }
}

#[pyclass(name = "Density", module = "phenomolt._core", frozen)]
pub struct PyDensity {
    pub shared: Arc<dyn SharedDensity>,
}

impl PyDensity {
    pub fn new<D: FallibleDensity>(density: D) -> Self {
        let shelves = std::array::from_fn(|_| Shelf(Mutex::default()));
        Self {
            shared: Arc::new(Pooled { density, shelves }),
        }
    }
}

type ValuesAndGradients<'py> = (Bound<'py, PyArray1<f64>>, Bound<'py, PyArray2<f64>>);

#[pymethods]
impl PyDensity {
    #[getter]
    fn dimension(&self) -> usize {
        self.shared.dimension()
    }

    /// Log densities and gradients at the rows of a C-ordered array.
    fn evaluate<'py>(
        &self,
        py: Python<'py>,
        positions: PyReadonlyArray2<'py, f64>,
    ) -> PyResult<ValuesAndGradients<'py>> {
        let (rows, width) = (positions.shape()[0], self.dimension());
        if positions.shape()[1] != width || !positions.is_c_contiguous() {
            let message = format!("positions must be a C-ordered array with {width} columns");
            return Err(PyValueError::new_err(message));
        }
        let positions = positions.as_slice()?;
        let (mut values, mut gradients) = (vec![0.0; rows], vec![0.0; rows * width]);
        py.detach(|| {
            let mut interrupts = Interrupts::new(None);
            for (row, value) in values.iter_mut().enumerate() {
                interrupts.check()?;
                let span = row * width..(row + 1) * width;
                *value = (self.shared).evaluate(&positions[span.clone()], &mut gradients[span])?;
            }
            PyResult::Ok(())
        })?;
        let gradients = Array2::from_shape_vec((rows, width), gradients)
            .map_err(|error| PyValueError::new_err(error.to_string()))?;
        Ok((values.into_pyarray(py), gradients.into_pyarray(py)))
    }
}
