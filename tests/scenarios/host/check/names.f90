! No clause names these variables, and flang passes no place for a kernel.
module grid
  implicit none
  real(8) :: weights(4096), shift(4096)
  real(8), allocatable :: source(:)
contains
  subroutine step(field, old, n)
    integer :: n, i
    real(8) :: field(:), old(n), work(4096)
    work = 1
    !$omp target teams distribute parallel do
    do i = 1, n
      field(i) = old(i) * weights(i) + shift(i) + source(i) + work(i)
    end do
  end subroutine
end module

program names
  use grid
  implicit none
  real(8), allocatable :: u(:), v(:)
  integer :: k
  allocate(u(4096), v(4096), source(4096), source=1d0)
  do k = 1, 3
    call step(u, v, 4096)
  end do
  ! The kernel reads beyond the end of the implicit mapping.
  if (command_argument_count() > 0) call step(u(1:4095), v, 4096)
  !$omp target enter data map(to: v)
  !$omp target exit data map(delete: v)
end program
