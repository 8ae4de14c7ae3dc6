! Adds 1000 to the device's copy of each element.
integer(c_int) function part(values, count) bind(c)
  use iso_c_binding, only: c_int
  use omp_lib
  implicit none
  integer(c_int), value :: count
  integer(c_int), intent(inout) :: values(count)
  integer :: i, device
  device = -1
  !$omp target teams distribute parallel do map(tofrom: values) reduction(max: device)
  do i = 1, count
    values(i) = values(i) + 1000
    device = max(device, omp_get_device_num())
  end do
  part = device
end function
