//! The functions of MPI that take buffers. Each number is the position of an argument, from zero.

use super::Count::{self, One, PerRank, Unknown, Varying};
use super::When::{self, AnySource, Destination, NotRoot, Root};
use super::{Buffer, Function};

const fn reads(address: usize, count: Count, datatype: usize) -> Buffer {
    Buffer {
        address,
        count,
        datatype,
        reads: true,
        writes: false,
        may_be_in_place: false,
        when: When::Always,
    }
}

const fn writes(address: usize, count: Count, datatype: usize) -> Buffer {
    Buffer { reads: false, writes: true, ..reads(address, count, datatype) }
}

const fn reduces_into(address: usize, count: Count, datatype: usize) -> Buffer {
    Buffer { may_be_in_place: true, ..writes(address, count, datatype) }
}

const fn only(when: When, buffer: Buffer) -> Buffer {
    Buffer { when, ..buffer }
}

const SENT: Buffer = only(Destination(3), reads(0, One(1), 2));
const RECEIVED: Buffer = only(AnySource(3), writes(0, One(1), 2));

/// Whether a function that writes a buffer may return before it has.
pub fn returns_early(name: &str) -> bool {
    let starts = ["MPI_I", "MPI_File_i", "MPI_Recv_init", "MPI_Get", "MPI_Rget", "MPI_Win_create"];
    starts.iter().any(|start| name.starts_with(start))
}

/// Each line has the functions' names, their communicator if it matters, and their buffers. Both of
/// a function's symbols are defined, since the Fortran interfaces call the second.
macro_rules! functions {
    ($($($name:ident)+ $(($communicator:literal))? => $buffers:expr;)*) => {$(
        functions!(@line [$($name)+] [$($communicator)?] $buffers);
    )*};
    (@line [$($name:ident)+] [$($communicator:literal)?] $buffers:expr) => {
        const _: () = {
            const BUFFERS: &[Buffer] = &$buffers;
            const COMMUNICATOR: &[Option<usize>] = &[$(Some($communicator),)? None];
            $(
                functions!(@symbol "MPI_", $name);
                functions!(@symbol "PMPI_", $name);
            )+
        };
    };
    (@symbol $prefix:literal, $name:ident) => {
        const _: () = {
            // No function has more arguments, and each fits in a word. Any extra ones are ignored.
            #[unsafe(export_name = concat!($prefix, stringify!($name)))]
            unsafe extern "C-unwind" fn wrapper(
                a: usize, b: usize, c: usize, d: usize, e: usize, f: usize,
                g: usize, h: usize, i: usize, j: usize, k: usize, l: usize,
            ) -> std::ffi::c_int {
                static FUNCTION: Function = Function::new(concat!($prefix, stringify!($name), "\0"));
                // SAFETY: these are the program's arguments, which the table describes.
                unsafe { FUNCTION.intercept([a, b, c, d, e, f, g, h, i, j, k, l], COMMUNICATOR[0], BUFFERS) }
            }
        };
    };
}

functions! {
    Send Bsend Ssend Rsend Isend Ibsend Issend Irsend => [SENT];
    Put Rput Accumulate Raccumulate => [SENT];
    Recv Irecv Recv_init Get Rget => [RECEIVED];
    Send_init Bsend_init Ssend_init Rsend_init => [Buffer { reads: false, ..SENT }];
    Mrecv Imrecv => [writes(0, One(1), 2)];
    Sendrecv => [SENT, only(AnySource(8), writes(5, One(6), 7))];
    Sendrecv_replace => [SENT, only(AnySource(5), writes(0, One(1), 2))];

    Bcast Ibcast (4) => [only(Root(3), reads(0, One(1), 2)), only(NotRoot(3), writes(0, One(1), 2))];
    Reduce Ireduce (6) => [reads(0, One(2), 3), only(Root(5), reduces_into(1, One(2), 3))];
    Allreduce Iallreduce Scan Iscan Exscan Iexscan (5) => [reads(0, One(2), 3), reduces_into(1, One(2), 3)];
    Reduce_scatter_block Ireduce_scatter_block (5) => [reads(0, PerRank(2), 3), writes(1, One(2), 3)];
    Reduce_scatter Ireduce_scatter => [reads(0, Unknown, 3), writes(1, Unknown, 3)];
    Gather Igather (7) => [reads(0, One(1), 2), only(Root(6), writes(3, PerRank(4), 5))];
    Gatherv Igatherv (8) => [reads(0, One(1), 2), only(Root(7), writes(3, Varying(4), 6))];
    Scatter Iscatter (7) => [only(Root(6), reads(0, PerRank(1), 2)), writes(3, One(4), 5)];
    Scatterv Iscatterv (8) => [only(Root(7), reads(0, Varying(1), 3)), writes(4, One(5), 6)];
    Allgather Iallgather (6) => [reads(0, One(1), 2), writes(3, PerRank(4), 5)];
    Allgatherv Iallgatherv (7) => [reads(0, One(1), 2), writes(3, Varying(4), 6)];
    Alltoall Ialltoall (6) => [reads(0, PerRank(1), 2), writes(3, PerRank(4), 5)];
    Alltoallv Ialltoallv (8) => [reads(0, Varying(1), 3), writes(4, Varying(5), 7)];
    Alltoallw Ialltoallw Neighbor_alltoallv Ineighbor_alltoallv Neighbor_alltoallw Ineighbor_alltoallw
        => [reads(0, Unknown, 0), writes(4, Unknown, 0)];
    Neighbor_alltoall Ineighbor_alltoall Neighbor_allgather Ineighbor_allgather Neighbor_allgatherv
        Ineighbor_allgatherv => [reads(0, Unknown, 0), writes(3, Unknown, 0)];

    Win_create => [writes(0, Unknown, 0)];
    Pack => [reads(0, One(1), 2), writes(3, Unknown, 0)];
    Unpack => [reads(0, Unknown, 0), writes(3, One(4), 5)];
    File_write File_write_all File_iwrite File_iwrite_all => [reads(1, One(2), 3)];
    File_write_at File_write_at_all File_iwrite_at File_iwrite_at_all => [reads(2, One(3), 4)];
    File_read File_read_all File_iread File_iread_all => [writes(1, One(2), 3)];
    File_read_at File_read_at_all File_iread_at File_iread_at_all => [writes(2, One(3), 4)];
}
