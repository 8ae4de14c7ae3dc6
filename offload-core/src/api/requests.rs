//! The way in for the `offload` command.

use std::ffi::{CStr, c_char};

use anyhow::Result;
use offload_formats::request::{self, Answer, Request};

use super::or_abort;
use crate::device::platform;
use crate::openmp::{inspect, record};

const _: request::Entry = __offload_rs_answer;

#[unsafe(no_mangle)]
unsafe extern "C" fn __offload_rs_answer(request: *const c_char) -> *const c_char {
    // SAFETY: the command passes a C string.
    let request = unsafe { CStr::from_ptr(request) };
    or_abort(None, || Ok(request::serve(request, answer)?.into_raw().cast_const()))
}

fn answer(request: Request) -> Result<Answer> {
    Ok(match request {
        Request::Info => Answer::Info(platform::info()),
        Request::Inspect(files) => Answer::Inspection(inspect::inspect(&files)?),
        Request::Parts(file) => Answer::Parts(inspect::parts(file.as_ref())?),
        Request::Replay(file, options) => {
            Answer::Replayed(record::replay(file.as_ref(), &options)?)
        }
    })
}
