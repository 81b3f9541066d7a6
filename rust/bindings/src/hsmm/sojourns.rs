//! Sojourns, from Python's record of the same name.

use numpy::{IntoPyArray, PyReadonlyArray2};
use phenomolt_hsmm::sojourn::{self, Knots, Scratch, Sojourn};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::require;
use crate::arrays::{Array, Column, Vector, map_rows, owned};

#[derive(FromPyObject)]
pub struct SojournArgument {
    name: String,
    shortest: usize,
    knots: usize,
    spacing: usize,
    decay: f64,
}

impl SojournArgument {
    pub fn build(self) -> PyResult<Sojourn> {
        let is_possible = self.shortest > 0 && self.spacing > 0 && (0.0..1.0).contains(&self.decay);
        require(is_possible, "a sojourn is impossible")?;
        let knots = Knots {
            count: self.knots,
            spacing: self.spacing,
            decay: self.decay,
        };
        let family = sojourn::family(&self.name, knots);
        Ok(Sojourn {
            family: family.ok_or_else(|| PyValueError::new_err("unknown sojourn"))?,
            shortest: self.shortest,
        })
    }
}

#[pyfunction]
fn stay_probabilities(
    sojourn: SojournArgument,
    coordinates: Column<'_>,
    longest: usize,
    incomplete: bool,
) -> PyResult<Vector<'_>> {
    let (py, sojourn, coordinates) = (coordinates.py(), sojourn.build()?, owned(coordinates));
    require(
        coordinates.len() == sojourn.size(),
        "wrong number of coordinates",
    )?;
    let pmf = py.detach(|| sojourn.pmf(&coordinates, longest, incomplete));
    Ok(pmf.into_pyarray(py))
}

#[pyfunction]
fn mean_stays(sojourn: SojournArgument, rows: PyReadonlyArray2<'_, f64>) -> PyResult<Array<'_>> {
    let (sojourn, mut scratch) = (sojourn.build()?, Scratch::default());
    map_rows(rows, sojourn.size(), &[], |coordinates, mean| {
        mean[0] = sojourn.mean(coordinates, &mut scratch);
    })
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(stay_probabilities, module)?)?;
    module.add_function(wrap_pyfunction!(mean_stays, module)?)
}
