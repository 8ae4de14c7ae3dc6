//! Gives each input to every parser.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    offload_parsers::check(bytes);
});
