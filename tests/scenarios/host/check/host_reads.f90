! Fortran's output statements read data that is newer on the device, and a read comes too early.
program host_reads
  implicit none
  real(8), allocatable :: field(:)
  real(8) :: edge(4)
  integer :: i, unit

  allocate(field(5000))
  field = 0
  edge = 0
  open(newunit=unit, status='scratch', form='unformatted')
  !$omp target data map(tofrom: field, edge)
  !$omp target
  do i = 1, 5000
    field(i) = 1d0 / (i + 2)
  end do
  edge(2) = 0.1d0
  !$omp end target
  print *, edge(1)
  print *, edge(2) ! FINDS: stale-host
  print *, field(3000:3002) ! FINDS: stale-host
  write(unit) field ! FINDS: stale-host
  !$omp target update from(field) nowait
  print *, field(1) ! FINDS: nowait-race
  !$omp taskwait
  write(unit) field
  call share(field(1:10), field(11:20), field(21:30))
  !$omp end target data

contains

  ! flang fills in the descriptor of `c` again for the second construct, which is no race.
  subroutine share(x, y, c)
    real(8) :: x(:), y(:), c(:)
    !$omp target nowait
    x(1) = c(1)
    !$omp end target
    !$omp target nowait
    y(1) = c(1)
    !$omp end target
    !$omp taskwait
  end subroutine
end program
