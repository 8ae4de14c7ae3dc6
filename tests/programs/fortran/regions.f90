! Parallel regions and device queries in a kernel, as far as both flangs compile them.
! COMPILERS: flang-19 flang-22
! ENV: OMP_NUM_THREADS=4
! CPU-ONLY
program regions
  use omp_lib
  implicit none
  integer :: device

  call loop_ends_with_a_barrier()
  do device = 0, omp_get_num_devices() - 1
    call omp_set_default_device(device)
    call kernel_knows_its_device(device)
  end do
  if (.not. omp_is_initial_device()) error stop "the host is not the initial device"

contains

  ! In the second loop each thread reads what another wrote last in the first.
  subroutine loop_ends_with_a_barrier()
    integer, parameter :: n = 400000
    integer, save :: thread(n), mirrored(n)
    integer :: i
    thread = -1
    !$omp target map(tofrom: thread) map(from: mirrored)
    !$omp parallel
    !$omp do
    do i = 1, n
      thread(i) = omp_get_thread_num()
    end do
    !$omp do
    do i = 1, n
      mirrored(i) = thread(n + 1 - i)
    end do
    !$omp end parallel
    !$omp end target
    if (minval(thread) /= 0 .or. maxval(thread) /= 3) error stop "the loop was not shared"
    if (any(mirrored /= thread(n:1:-1))) error stop "the second loop started early"
  end subroutine

  subroutine kernel_knows_its_device(expected)
    integer, intent(in) :: expected
    integer :: number
    logical :: on_host
    !$omp target map(from: number, on_host)
    number = omp_get_device_num()
    on_host = omp_is_initial_device()
    !$omp end target
    if (on_host .or. number /= expected) error stop "wrong device"
  end subroutine
end program
