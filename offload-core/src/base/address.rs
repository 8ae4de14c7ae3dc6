//! Addresses on the host and on a device, as types that cannot be mixed up.
//!
//! An address is only a number, and anyone may make one. Reading or writing needs a
//! [`Memory`](super::memory::Memory), which only `unsafe` code can make.

use std::fmt;
use std::ops::{Add, Sub};

use plugin_abi::Address;

/// What a [`Span`](super::span::Span) can be made of.
pub trait Position: Copy + Ord + Default {
    fn new(number: Address) -> Self;
    fn get(self) -> Address;
}

/// For arithmetic that belongs to neither side, such as places in a file.
impl Position for Address {
    #[inline(always)]
    fn new(number: Address) -> Self {
        number
    }

    #[inline(always)]
    fn get(self) -> Address {
        self
    }
}

macro_rules! address {
    ($name:ident) => {
        /// It is laid out as a C pointer. Arithmetic wraps, since a base may lie outside its data.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(transparent)]
        pub struct $name(pub Address);

        impl $name {
            #[inline(always)]
            pub fn is_null(self) -> bool {
                self.0 == 0
            }
        }

        impl Position for $name {
            #[inline(always)]
            fn new(number: Address) -> Self {
                Self(number)
            }

            #[inline(always)]
            fn get(self) -> Address {
                self.0
            }
        }

        impl Add<usize> for $name {
            type Output = Self;

            #[inline(always)]
            fn add(self, bytes: usize) -> Self {
                Self(self.0.wrapping_add(bytes))
            }
        }

        impl Sub<usize> for $name {
            type Output = Self;

            #[inline(always)]
            fn sub(self, bytes: usize) -> Self {
                Self(self.0.wrapping_sub(bytes))
            }
        }

        impl Sub for $name {
            type Output = usize;

            #[inline(always)]
            fn sub(self, other: Self) -> usize {
                self.0.wrapping_sub(other.0)
            }
        }

        impl fmt::LowerHex for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

address!(HostAddress);
address!(DeviceAddress);

pub const POINTER_SIZE: usize = size_of::<Address>();

impl HostAddress {
    pub const NULL: Self = Self(0);

    /// The same number, for a device that uses host memory in place or is passed a plain value.
    #[inline(always)]
    pub fn unchanged(self) -> DeviceAddress {
        DeviceAddress(self.0)
    }
}
