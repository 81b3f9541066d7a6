//! Python's view of the molt likelihood.

mod arguments;

use std::sync::Arc;

use numpy::{IntoPyArray, PyArray1, PyReadonlyArray2};
use phenomolt_model::ModelError;
use phenomolt_molt::{Likelihood, log_progress_between};
use pyo3::prelude::*;

use crate::arrays::{Array, Vector, map_rows};
use crate::density::PyDensity;
use crate::model::{PyLayout, refuse};
use arguments::{ModelArgument, RecordsArgument, SpreadArgument};

#[pyclass(module = "phenomolt._core", frozen)]
struct MoltLikelihood(Arc<Likelihood>);

#[pymethods]
impl MoltLikelihood {
    #[new]
    fn new(py: Python<'_>, model: ModelArgument, records: RecordsArgument) -> PyResult<Self> {
        let (model, records) = (model.into(), records.borrow()?);
        let likelihood = py.detach(|| Likelihood::new(model, &records));
        Ok(Self(Arc::new(likelihood.map_err(refuse)?)))
    }

    fn posterior(&self, layout: &PyLayout) -> PyResult<PyDensity> {
        layout.posterior(self.0.clone())
    }

    /// For each row of parameters, the log-likelihood and then its gradient.
    fn evaluate<'py>(&self, parameters: PyReadonlyArray2<'py, f64>) -> PyResult<Array<'py>> {
        let (width, mut work) = (self.0.parameter_count(), self.0.workspace());
        map_rows(parameters, width, &[1 + width], |row, result| {
            result[0] = self.0.evaluate(row, &mut result[1..], &mut work);
        })
    }

    fn pointwise<'py>(&self, parameters: PyReadonlyArray2<'py, f64>) -> PyResult<Array<'py>> {
        let (width, mut work) = (self.0.parameter_count(), self.0.workspace());
        map_rows(parameters, width, &[self.0.unit_count()], |row, result| {
            self.0.pointwise(row, result, &mut work);
        })
    }

    fn animal_starts<'py>(&self, parameters: PyReadonlyArray2<'py, f64>) -> PyResult<Array<'py>> {
        let (width, mut work) = (self.0.parameter_count(), self.0.workspace());
        map_rows(
            parameters,
            width,
            &[self.0.unit_count(), 2],
            |row, result| {
                (self.0).animal_starts(row, result.as_chunks_mut().0, &mut work);
            },
        )
    }

    fn log_capture_rate<'py>(
        &self,
        py: Python<'py>,
        parameters: Vec<f64>,
        spread: SpreadArgument<'py>,
    ) -> PyResult<Vector<'py>> {
        if parameters.len() != self.0.parameter_count() {
            return Err(refuse(ModelError("parameter counts")));
        }
        let spread = spread.borrow()?;
        let rates = py.detach(|| self.0.log_capture_rate(&parameters, spread));
        Ok(rates.into_pyarray(py))
    }
}

#[pyfunction]
fn molt_log_progress_between<'py>(
    py: Python<'py>,
    lower: f64,
    upper: f64,
    spread: SpreadArgument<'py>,
) -> PyResult<Vector<'py>> {
    let spread = spread.borrow()?;
    let values = py.detach(|| log_progress_between(lower, upper, spread));
    Ok(values.into_pyarray(py))
}

#[pyfunction]
fn molt_distinct_units<'py>(
    py: Python<'py>,
    records: RecordsArgument<'py>,
) -> PyResult<Bound<'py, PyArray1<u32>>> {
    let records = records.borrow()?;
    let units = py.detach(|| records.distinct_units());
    Ok(units.map_err(refuse)?.into_pyarray(py))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<MoltLikelihood>()?;
    module.add_function(wrap_pyfunction!(molt_log_progress_between, module)?)?;
    module.add_function(wrap_pyfunction!(molt_distinct_units, module)?)
}
