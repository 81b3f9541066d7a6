//! The XLA custom call `(handle, positions) -> (values, gradients)`, for any density.

use std::ffi::{CStr, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{self, NonNull};
use std::slice;

use pyo3::prelude::*;
use pyo3::types::PyCapsule;

mod abi;
mod registry;

use registry::Registered;
pub use registry::Registration;

type Outcome<T> = Result<T, &'static CStr>;

const FAILED: &CStr = c"phenomolt: the density failed; please report this";

/// The handler, as `jax.ffi.register_ffi_target` takes it.
#[pyfunction]
pub fn xla_handler(py: Python<'_>) -> PyResult<Bound<'_, PyCapsule>> {
    let address = NonNull::new(handle_call as *mut c_void).expect("functions are not null");
    // SAFETY: the address is that of a function, which lives as long as the process.
    unsafe { PyCapsule::new_with_pointer(py, address, c"xla._CUSTOM_CALL_TARGET") }
}

/// # Safety
/// `frame` must be a call frame from XLA. The functions below rely on that too.
unsafe extern "C" fn handle_call(frame: *mut abi::CallFrame) -> *mut c_void {
    // SAFETY: XLA keeps the frame and all that it points to valid throughout the call.
    unsafe {
        let frame = &*frame;
        let extension = frame.header.extension;
        if !extension.is_null() && (*extension).kind == abi::METADATA_EXTENSION {
            let metadata = &mut *(*extension.cast::<abi::MetadataExtension>()).metadata;
            metadata.version = abi::Version {
                header: header_of::<abi::Version>(),
                major: abi::API_VERSION.0,
                minor: abi::API_VERSION.1,
            };
            metadata.traits = 0;
            return ptr::null_mut();
        }
        let outcome = catch_unwind(AssertUnwindSafe(|| execute(frame)));
        match outcome.unwrap_or(Err(FAILED)) {
            Ok(()) => ptr::null_mut(),
            Err(message) => ((*frame.api).create_error)(&mut abi::ErrorArguments {
                header: header_of::<abi::ErrorArguments>(),
                message: message.as_ptr(),
                code: abi::INVALID_ARGUMENT,
            }),
        }
    }
}

fn header_of<T>() -> abi::Header {
    abi::Header {
        struct_size: size_of::<T>(),
        extension: ptr::null_mut(),
    }
}

unsafe fn execute(frame: &abi::CallFrame) -> Outcome<()> {
    if frame.stage != abi::EXECUTE_STAGE {
        return Err(c"phenomolt: the handler was called before execution");
    }
    // SAFETY: each buffer is read as the type that it declares. The handle is copied before any
    // result is borrowed, and `borrow_apart` lends the others only if they share no memory.
    unsafe {
        let [handle, positions] = pair(&frame.arguments)?;
        let [values, gradients] = pair(&frame.results)?;
        // Two 32-bit words, because JAX narrows 64-bit integers by default. Under vmap they
        // arrive repeated or with leading axes.
        let &[low, high, ..] = &*contents::<u32>(handle, abi::U32)? else {
            return Err(c"phenomolt: a handle has two words");
        };
        let density = registry::find(u64::from(high) << 32 | u64::from(low))
            .ok_or(c"phenomolt: the model behind this log density no longer exists")?;
        if shape(positions).last() != Some(&(density.dimension() as i64)) {
            return Err(c"phenomolt: the position has the wrong number of coordinates");
        }
        let buffers = [positions, values, gradients];
        if positions.dtype == abi::F64 {
            let (positions, values, gradients) = borrow_apart(buffers, abi::F64)?;
            evaluate(&density, positions, values, gradients)
        } else {
            let (positions, values, gradients) = borrow_apart(buffers, abi::F32)?;
            evaluate_narrow(&density, positions, values, gradients)
        }
    }
}

/// One buffer to read and two to write. XLA lets them overlap if a caller asks for aliasing.
unsafe fn borrow_apart<'call, T>(
    buffers: [&abi::Buffer; 3],
    dtype: c_int,
) -> Outcome<(&'call [T], &'call mut [T], &'call mut [T])> {
    // SAFETY: the buffers come from XLA, and no reference is made until they are known to be apart.
    unsafe {
        let [input, first, second] = buffers.map(|buffer| contents::<T>(buffer, dtype));
        let (input, first, second) = (input?, first?, second?);
        if overlap(input, first) || overlap(input, second) || overlap(first, second) {
            return Err(c"phenomolt: the positions and the results must not share memory");
        }
        Ok((&*input, &mut *first, &mut *second))
    }
}

fn overlap<T>(left: *const [T], right: *const [T]) -> bool {
    let end = |span: *const [T]| span.addr() + span.len() * size_of::<T>();
    left.addr().max(right.addr()) < end(left).min(end(right))
}

fn evaluate(
    density: &Registered,
    positions: &[f64],
    values: &mut [f64],
    gradients: &mut [f64],
) -> Outcome<()> {
    let width = density.dimension();
    if positions.len() != values.len() * width || gradients.len() != positions.len() {
        return Err(c"phenomolt: the results do not match the positions in shape");
    }
    for (row, value) in values.iter_mut().enumerate() {
        let span = row * width..(row + 1) * width;
        *value =
            (density.evaluate(&positions[span.clone()], &mut gradients[span])).ok_or(FAILED)?;
    }
    Ok(())
}

fn evaluate_narrow(
    density: &Registered,
    positions: &[f32],
    values: &mut [f32],
    gradients: &mut [f32],
) -> Outcome<()> {
    let positions: Vec<f64> = positions.iter().map(|&entry| entry.into()).collect();
    let mut wide = vec![0.0; values.len() + gradients.len()];
    let (wide_values, wide_gradients) = wide.split_at_mut(values.len());
    evaluate(density, &positions, wide_values, wide_gradients)?;
    for (narrow, wide) in values.iter_mut().chain(gradients).zip(wide) {
        *narrow = wide as f32;
    }
    Ok(())
}

unsafe fn pair(operands: &abi::Operands) -> Outcome<[&abi::Buffer; 2]> {
    // SAFETY: both arrays have `count` entries, and an item of the buffer kind is a buffer.
    unsafe {
        if operands.count != 2 || slice::from_raw_parts(operands.kinds, 2) != [abi::BUFFER_KIND; 2]
        {
            return Err(c"phenomolt: the handler takes two arrays and returns two");
        }
        Ok([0, 1].map(|index| &**operands.items.add(index)))
    }
}

unsafe fn shape(buffer: &abi::Buffer) -> &[i64] {
    match buffer.rank {
        0 => &[],
        // SAFETY: `dims` has `rank` entries.
        rank => unsafe { slice::from_raw_parts(buffer.dims, rank as usize) },
    }
}

unsafe fn contents<T>(buffer: &abi::Buffer, dtype: c_int) -> Outcome<*mut [T]> {
    if buffer.dtype != dtype {
        return Err(c"phenomolt: an array has the wrong element type");
    }
    // SAFETY: the buffer comes from XLA.
    let length = unsafe { shape(buffer) }.iter().product::<i64>() as usize;
    let data = if length == 0 {
        ptr::dangling_mut()
    } else {
        buffer.data.cast()
    };
    Ok(ptr::slice_from_raw_parts_mut(data, length))
}

#[cfg(test)]
mod tests {
    use super::overlap;

    #[test]
    fn spans_overlap_exactly_when_they_share_an_entry() {
        let memory = [0.0_f64; 5];
        let spans = (0..=5).flat_map(|start| (start..=5).map(move |end| start..end));
        for left in spans.clone() {
            for right in spans.clone() {
                let shares = left.clone().any(|entry| right.contains(&entry));
                assert_eq!(overlap(&memory[left.clone()], &memory[right]), shares);
            }
        }
    }
}
