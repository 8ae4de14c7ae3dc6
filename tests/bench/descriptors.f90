! A region over three allocatable arrays of SIZE doubles, which are present or mapped each time.
! The command line is that of support/bench.h, without threads.
program descriptors
  implicit none
  character(64) :: row, text
  real(8), allocatable :: a(:), b(:), c(:)
  integer :: slash, length, iterations, first, i
  integer(8) :: started, ended, rate
  logical :: are_present

  call get_command_argument(1, row)
  if (row == 'list') then
    print '(a)', 'descriptors-present/8', 'descriptors-present/80'
    print '(a)', 'descriptors-map/8', 'descriptors-map/80'
    stop
  end if
  slash = index(row, '/')
  are_present = row(:slash) == 'descriptors-present/'
  if (.not. are_present .and. row(:slash) /= 'descriptors-map/') error stop 'no such case'
  read (row(slash + 1:), *) length
  call get_command_argument(2, text)
  iterations = 3000
  if (text /= '') read (text, *) iterations

  allocate (a(length), b(length), c(length))
  a = 1
  b = 2
  c = 0
  if (are_present) then
    !$omp target enter data map(to: a, b, c)
  end if
  ! Iteration 0 warms up, unless the iterations are given. Then only the device is started.
  first = merge(0, 1, text == '')
  !$omp target
  !$omp end target
  do i = first, iterations
    if (i == 1) call system_clock(started, rate)
    !$omp target map(to: a, b) map(tofrom: c)
    c(1) = c(1) + a(1) + b(1)
    !$omp end target
  end do
  call system_clock(ended)
  if (are_present) then
    if (c(1) /= 0) error stop 'the region ran on the host'
    !$omp target exit data map(from: a, b, c)
  end if

  if (c(1) /= 3d0 * (iterations + 1 - first)) error stop 'wrong result'
  print '(f0.2, a)', 1d9 * (ended - started) / rate / iterations, ' ns/region'
end program
