! Allocatable, pointer and assumed-shape arrays travel with their descriptors.
! COMPILERS: flang-19 flang-22
module storage
  implicit none
  integer :: factor = 2
  !$omp declare target(factor)
end module

program descriptors
  use storage
  implicit none

  call allocatable_keeps_its_bounds()
  call array_is_mapped_again_after_reallocation()
  call pointer_follows_its_target()
  call module_variable_is_updated()

contains

  subroutine allocatable_keeps_its_bounds()
    integer, allocatable :: grid(:, :)
    allocate(grid(-1:1, 5:6), source=1)
    !$omp target map(tofrom: grid)
    grid(-1, 6) = lbound(grid, 1) + ubound(grid, 2)
    !$omp end target
    if (grid(-1, 6) /= 5 .or. sum(grid) /= 10) error stop "wrong allocatable"
  end subroutine

  subroutine array_is_mapped_again_after_reallocation()
    integer, allocatable :: values(:)
    integer :: length
    do length = 4, 400, 198
      allocate(values(length), source=0)
      !$omp target enter data map(to: values)
      !$omp target
      values(size(values)) = size(values)
      !$omp end target
      if (values(length) /= 0) error stop "copied back early"
      !$omp target exit data map(from: values)
      if (values(length) /= length) error stop "stale descriptor"
      deallocate(values)
    end do
  end subroutine

  subroutine pointer_follows_its_target()
    integer, target :: values(6)
    integer, pointer :: view(:)
    values = 1
    view => values(3:5)
    !$omp target data map(tofrom: view)
    values(3) = 10
    !$omp target update to(view)
    call add_first_to_last(view)
    !$omp target update from(view)
    if (.not. associated(view, values(3:5))) error stop "the host pointer changed"
    !$omp end target data
    if (any(values /= [1, 1, 10, 1, 11, 1])) error stop "wrong pointer array"
  end subroutine

  subroutine add_first_to_last(values)
    integer, intent(inout) :: values(:)
    !$omp target map(tofrom: values)
    values(size(values)) = values(size(values)) + values(1)
    !$omp end target
  end subroutine

  subroutine module_variable_is_updated()
    integer :: seen
    factor = 7
    !$omp target update to(factor)
    factor = 0
    !$omp target map(from: seen)
    seen = factor
    !$omp end target
    if (seen /= 7) error stop "wrong module variable"
  end subroutine
end program
