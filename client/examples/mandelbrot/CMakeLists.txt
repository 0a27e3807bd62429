add_executable(mandelbrot main.c)
target_link_libraries(mandelbrot PRIVATE cld_client PkgConfig::STB)
