! Allocatable components of derived types, named in a clause or mapped by a mapper.
! FLAGS: -fopenmp-version=52
program derived_types
  implicit none

  type vector
    integer :: length
    integer, allocatable :: values(:)
  end type

  type nested
    type(vector) :: inner
  end type

  !$omp declare mapper(whole: vector :: v) map(tofrom: v%length, v%values)

  type(vector) :: plain
  type(nested) :: outer

  plain = vector(3, [1, 2, 3])
  call map_section(plain%values, -1)
  outer%inner = plain

  !$omp target map(tofrom: outer%inner%values) map(to: outer%inner%length)
  outer%inner%values(2) = outer%inner%length * 10
  !$omp end target
  if (any(outer%inner%values /= [1, 30, 3])) error stop "wrong nested component"

  !$omp target map(mapper(whole), tofrom: plain)
  plain%values(plain%length) = 30
  plain%length = 0
  !$omp end target
  if (plain%length /= 0 .or. any(plain%values /= [1, 2, 30])) error stop "wrong mapped component"

  !$omp target enter data map(to: plain%values)
  !$omp target
  plain%values(1) = 10
  !$omp end target
  if (plain%values(1) /= 1) error stop "copied back early"
  !$omp target exit data map(from: plain%values)
  if (any(plain%values /= [10, 2, 30])) error stop "wrong resident component"
  deallocate(plain%values, outer%inner%values)
contains

  ! A section whose bounds cross is empty.
  subroutine map_section(values, last)
    integer :: values(3), last
    !$omp target data map(tofrom: values(1:last))
    !$omp end target data
  end subroutine
end program
