mc_test(tensor_file SOURCES tensor_file.c LIBS mc_files)
mc_test(config SOURCES config.c LIBS mc_config)
mc_test(shared SOURCES shared.c LIBS mc_wire)
