//! Boundaries on drawn paths, as `[path][stay][first or last step]`.

use numpy::{IntoPyArray, PyArrayMethods, PyReadonlyArray2, PyUntypedArrayMethods};
use phenomolt_hsmm::boundaries;
use pyo3::prelude::*;

use super::{require, require_bounds};
use crate::arrays::{Array, Column, owned};

fn map_paths<'a, 'py, Steps: Iterator<Item = [f64; 2]>>(
    paths: &'a PyReadonlyArray2<'py, u8>,
    bounds: &[usize],
    stays: usize,
    boundaries_of: impl Fn(&'a [u8]) -> Steps + Send,
) -> PyResult<Array<'py>> {
    let (py, count, steps) = (paths.py(), paths.shape()[0], paths.shape()[1]);
    require_bounds(bounds, steps)?;
    require(paths.is_c_contiguous(), "paths must be in C order")?;
    let each = paths.as_slice()?.chunks(steps);
    let found: Vec<[f64; 2]> = py.detach(|| each.flat_map(boundaries_of).collect());
    found
        .into_flattened()
        .into_pyarray(py)
        .reshape(vec![count, stays, 2])
}

#[pyfunction]
fn season_boundaries(
    paths: PyReadonlyArray2<'_, u8>,
    bounds: Vec<usize>,
    states: usize,
) -> PyResult<Array<'_>> {
    let seasons = bounds.len().saturating_sub(1) * states;
    map_paths(&paths, &bounds, seasons, |path| {
        boundaries::seasons(path, &bounds, states)
    })
}

#[pyfunction]
fn stay_boundaries<'py>(
    paths: PyReadonlyArray2<'py, u8>,
    bounds: Vec<usize>,
    decoded: Column<u8>,
    certainty: Column,
) -> PyResult<Array<'py>> {
    let (decoded, certainty) = (owned(decoded), owned(certainty));
    require_bounds(&bounds, decoded.len())?;
    require_bounds(&bounds, certainty.len())?;
    let anchors = boundaries::anchors(&decoded, &bounds, &certainty);
    map_paths(&paths, &bounds, anchors.len(), |path| {
        boundaries::matching_stays(path, &decoded, &bounds, &anchors)
    })
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(season_boundaries, module)?)?;
    module.add_function(wrap_pyfunction!(stay_boundaries, module)?)
}
