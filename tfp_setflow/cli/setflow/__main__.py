from tfp_setflow.cli.setflow import main

main()
