//! Channels of built-in families, and of those that users write in Python.

use std::sync::{Arc, OnceLock};

use numpy::{PyArray1, PyReadonlyArray2};
use phenomolt_hsmm::channels::{Channel, Custom, Functions, Observations};
use phenomolt_hsmm::families;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::require;
use crate::arrays::{Column, owned};
use crate::density::{FallibleDensity, PyDensity, SharedDensity};

const MOST_COLUMNS: usize = 64;

#[derive(FromPyObject)]
pub struct ChannelArgument<'py> {
    family: String,
    /// `[row][column]`
    values: PyReadonlyArray2<'py, f64>,
    smallest_sds: Vec<f64>,
    levels: usize,
    /// For a user's family, an object with `scales` and the methods of [`Functions`].
    callbacks: Option<Bound<'py, PyAny>>,
}

impl ChannelArgument<'_> {
    pub fn build(self, rows: usize, error: &FamilyError) -> PyResult<Box<dyn Channel>> {
        let (array, columns) = (self.values.as_array(), self.smallest_sds.len());
        let fits = array.dim() == (rows, columns) && (1..=MOST_COLUMNS).contains(&columns);
        require(fits, "wrong shape of a channel")?;
        if let Some(object) = self.callbacks {
            let scales = object.getattr("scales")?.extract()?;
            let functions = Callbacks {
                object: object.unbind(),
                rows,
                error: error.clone(),
            };
            return Ok(Box::new(Custom { functions, scales }));
        }
        let values: Vec<f64> = array.iter().copied().collect();
        let observations = Observations {
            values: &values,
            smallest_sds: &self.smallest_sds,
            levels: self.levels,
        };
        let (py, family) = (self.values.py(), &self.family);
        let channel = py.detach(|| families::channel(family, observations));
        channel.ok_or_else(|| PyValueError::new_err("unknown family"))
    }
}

/// The first exception of a user's family. It waits here until the recursions return, and every
/// row is impossible from then on.
#[derive(Clone, Default)]
pub struct FamilyError(Arc<OnceLock<PyErr>>);

impl FamilyError {
    pub fn check(&self) -> PyResult<()> {
        match self.0.get() {
            Some(error) => Err(Python::attach(|py| error.clone_ref(py))),
            None => Ok(()),
        }
    }

    /// The same density, which raises that exception.
    pub fn watch(&self, density: PyDensity) -> PyDensity {
        PyDensity::new(Watched {
            density: density.shared,
            error: self.clone(),
        })
    }
}

struct Watched {
    density: Arc<dyn SharedDensity>,
    error: FamilyError,
}

impl FallibleDensity for Watched {
    type Workspace = ();

    fn dimension(&self) -> usize {
        self.density.dimension()
    }

    fn workspace(&self) {}

    fn log_density(&self, position: &[f64], gradient: &mut [f64], _: &mut ()) -> PyResult<f64> {
        let value = self.density.evaluate(position, gradient);
        self.error.check().and(value)
    }
}

struct Callbacks {
    object: Py<PyAny>,
    rows: usize,
    error: FamilyError,
}

impl Callbacks {
    fn call(&self, method: &str, argument: &[f64]) -> Option<Vec<f64>> {
        let FamilyError(kept) = &self.error;
        if kept.get().is_some() {
            return None;
        }
        let outcome = Python::attach(|py| -> PyResult<_> {
            let argument = PyArray1::from_slice(py, argument);
            let result = self.object.bind(py).call_method1(method, (argument,))?;
            Ok(owned(result.extract::<Column>()?))
        });
        outcome.map_err(|error| kept.set(error)).ok()
    }
}

impl Functions for Callbacks {
    fn log_density(&self, coordinates: &[f64]) -> Vec<f64> {
        let impossible = || vec![f64::NEG_INFINITY; self.rows];
        self.call("log_density", coordinates)
            .unwrap_or_else(impossible)
    }

    fn estimate(&self, weights: &[f64]) -> Vec<f64> {
        self.call("estimate", weights).unwrap_or_default()
    }
}
