! Mistakes whose advice a test applies. The program ends with status 0 once all are mended.
module mistakes
  implicit none
contains
  ! Its name for the data is not that of the function that maps it, and no clause has the name.
  real(8) function last_of(x)
    real(8) :: x(:), last
    !$omp target map(from: last)
    last = x(64)
    !$omp end target
    last_of = last
  end function

  logical function to_on_target(a)
    real(8), allocatable :: a(:)
    !$omp target map(to: a)
    a(1) = 2
    !$omp end target
    to_on_target = a(1) == 2
  end function

  logical function to_on_target_data(a)
    real(8) :: a(64)
    !$omp target data map(to: a)
    !$omp target
    a(2) = 2
    !$omp end target
    !$omp end target data
    to_on_target_data = a(2) == 2
  end function

  logical function release_on_exit_data(a)
    real(8), allocatable :: a(:)
    !$omp target enter data map(to: a)
    !$omp target
    a(3) = 2
    !$omp end target
    !$omp target exit data map(release: a)
    release_on_exit_data = a(3) == 2
  end function

  logical function alloc_then_copied_back(a)
    real(8) :: a(64)
    !$omp target enter data map(alloc: a(1:32))
    !$omp target map(alloc: a(1:32))
    a(4) = 2
    !$omp end target
    !$omp target exit data map(from: a(1:32))
    alloc_then_copied_back = a(9) == 1
  end function

  logical function stale(a)
    real(8) :: a(64)
    !$omp target data map(to: a)
    a(64) = 5
    stale = last_of(a) == 5
    !$omp end target data
  end function

  logical function never_unmapped(a)
    real(8), allocatable :: a(:)
    !$omp target enter data map(to: a)
    !$omp target
    a(5) = 2
    !$omp end target
    ! last use
    never_unmapped = a(5) == 2
  end function
end module

program advice
  use mistakes
  implicit none
  real(8), allocatable :: field(:)
  logical :: right(6)

  allocate(field(64), source=1d0)
  right(1) = to_on_target(field)
  right(2) = to_on_target_data(field)
  right(3) = release_on_exit_data(field)
  right(4) = alloc_then_copied_back(field)
  right(5) = stale(field)
  right(6) = never_unmapped(field)
  if (.not. all(right)) call exit(1)
end program
